"""Holding an op's `backward` to the rules of `Function`, so that a mistake names its op."""

from typing import Any

from minitransformer.backend import Array

__all__ = ["BrokenOpError", "checked_gradients"]


class BrokenOpError(ValueError):
    """An op broke the rules of `Function`, for instance with a gradient of the wrong shape."""


def checked_gradients(node: Any, result: Any) -> tuple[Array | None, ...]:
    """What the node's `backward` returned, as one gradient for each input, of its shape."""
    dxs = tuple(result) if isinstance(result, tuple | list) else (result,)
    name = f"{type(node.op).__name__}.backward"
    if len(dxs) != len(node.inputs):
        raise BrokenOpError(
            f"{name} returned {len(dxs)} gradient(s) for {len(node.inputs)} input(s). "
            "Return one for each positional input (None for a constant)."
        )
    for i, (source, dx) in enumerate(zip(node.inputs, dxs, strict=True)):
        if source is not None and dx is not None and getattr(dx, "shape", ()) != source.shape:
            raise BrokenOpError(_explain(name, i, getattr(dx, "shape", ()), source.shape))
    return dxs


def _explain(name: str, i: int, got: tuple[int, ...], want: tuple[int, ...]) -> str:
    message = f"{name} returned shape {got} for input {i}, which has shape {want}."
    if len(got) > 1 and want in (got[::-1], (*got[:-2], got[-1], got[-2])):
        return f"{message} It looks transposed."
    if len(got) >= len(want) and all(
        w in (1, g) for w, g in zip(want[::-1], got[::-1], strict=False)
    ):
        return f"{message} A sum over a broadcast axis is missing."
    return message
