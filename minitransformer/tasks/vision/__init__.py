"""Classifying pictures with a published ViT."""

__all__: list[str] = []
