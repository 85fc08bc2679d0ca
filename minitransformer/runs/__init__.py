"""The run folder: its settings, checkpoints, metrics and format."""

__all__: list[str] = []
