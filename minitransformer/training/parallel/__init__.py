"""The step of `training/step.py` on threads, a GPU or MPI ranks. Only its gradient is shared out.

Clipping and the update always run in the training process, once, on the whole gradient.
"""

from minitransformer.training.parallel.stepper import Stepper

__all__ = ["Stepper"]
