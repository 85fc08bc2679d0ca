"""What every task shares: the path from files to a run folder, and opening a run."""

__all__: list[str] = []
