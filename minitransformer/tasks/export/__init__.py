"""Handing a model over, in a format that needs nothing of ours."""

from minitransformer.tasks.export.exporting import export

__all__ = ["export"]
