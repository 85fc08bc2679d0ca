"""Choosing the output, token by token: beam search and sampling."""

__all__: list[str] = []
