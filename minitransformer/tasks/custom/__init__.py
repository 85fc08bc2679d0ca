"""`fit`: the training loop, for a model and batches of the user's own."""

from minitransformer.tasks.custom.training import fit

__all__ = ["fit"]
