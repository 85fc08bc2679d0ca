"""BLEU and chrF for translations, and bracket F1 for parse trees."""

__all__: list[str] = []
