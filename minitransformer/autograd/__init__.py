"""Reverse-mode differentiation. Read `engine.py`, then `tensor.py`, then `general.py`."""

from minitransformer.autograd.checking import gradcheck
from minitransformer.autograd.modes import dropout_on, fresh_dropout, no_grad
from minitransformer.autograd.tensor import Function, Tensor, concatenate

__all__ = [
    "Function",
    "Tensor",
    "concatenate",
    "dropout_on",
    "fresh_dropout",
    "gradcheck",
    "no_grad",
]
