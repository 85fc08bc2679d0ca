"""Training a constituency parser, and parsing with it."""

__all__: list[str] = []
