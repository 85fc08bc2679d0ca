"""Calling the user's callbacks, and noticing a change of theirs that training would miss."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minitransformer import nn
from minitransformer.errors import UserError
from minitransformer.interfaces import Model
from minitransformer.optim import Optimizer
from minitransformer.training.figures import add_up, collecting, log_figure, means
from minitransformer.training.plugins import Plugins

__all__ = ["call_back"]


def call_back(
    plugins: Plugins,
    model: Model,
    optimizer: Optimizer,
    row: dict[str, Any],
    has_ranks: bool,
) -> tuple[dict[str, float], list[str]]:
    """Show each callback this row. Returns the figures they add, and the attributes they change."""
    added: dict[str, float] = {}
    before, trained = dict(_attributes(model, (), set())), model.named_parameters().keys()
    for callback in plugins.callbacks:
        metrics = row | added
        with collecting() as figures:
            callback(row["step"], model, metrics)
            for name in metrics.keys() - row.keys() - added.keys():
                log_figure(name, metrics[name])
        # A callback may run the model's `loss`, whose figures must not replace those of training.
        added |= {name: x for name, x in means(add_up(figures, {})).items() if name not in row}
    after = dict(_attributes(model, (), set()))
    changed = sorted({path for path, _ in before.items() ^ after.items()})
    if has_ranks and (changed or model.named_parameters().keys() != trained):
        raise UserError(
            "A callback changed an attribute of the model, or froze a parameter. With MPI only "
            "rank 0 runs callbacks, and only weights reach the other ranks. Use one process."
        )
    for name, p in model.named_parameters().items():
        if p not in optimizer.states:
            raise UserError(
                f"A callback added or thawed {name}, but the optimiser holds only the parameters "
                "that were trainable at the start. A callback may freeze and thaw those."
            )
    plugins.check_states()
    optimizer.zero_grad()  # which also takes in any `data` that a callback replaced
    return added, changed


def _attributes(value: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, str]]:
    """A model's numbers and strings, at any depth, by path."""
    if isinstance(value, bool | int | float | str | np.generic | None):
        yield ".".join(path), repr(value)
    elif id(value) not in seen and isinstance(value, nn.Module | dict | list | tuple):
        seen.add(id(value))
        children = vars(value) if isinstance(value, nn.Module) else value
        for key, x in children.items() if isinstance(children, dict) else enumerate(children):
            if not str(key).startswith("_"):
                yield from _attributes(x, (*path, str(key)), seen)
