"""Training a translator, and translating with it."""

__all__: list[str] = []
