"""Reverse-mode automatic differentiation. Read `tensor.py`, then `engine.py`.

The ops behind a tensor's operators and methods, each with its derivation, are in `elementwise.py`,
`reductions.py`, `shapes.py` and `products.py`. `checking/` is the gradient checker.
"""

from minitransformer.autograd.checking import gradcheck
from minitransformer.autograd.functions import concatenate, einsum, stack, where
from minitransformer.autograd.modes import dropout_on, fresh_dropout, no_grad
from minitransformer.autograd.tensor import Function, Tensor

__all__ = [
    "Function",
    "Tensor",
    "concatenate",
    "dropout_on",
    "einsum",
    "fresh_dropout",
    "gradcheck",
    "no_grad",
    "stack",
    "where",
]
