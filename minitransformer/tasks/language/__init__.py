"""Language models: training GPT and BERT on plain text, generating, and filling in blanks."""

__all__: list[str] = []
