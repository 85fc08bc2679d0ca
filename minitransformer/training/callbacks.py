"""Calling the user's callbacks, and noticing a change of theirs that training would miss."""

from typing import Any

from minitransformer import nn
from minitransformer.autograd import Tensor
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
) -> dict[str, float]:
    """Show each callback this row of metrics, and return the figures that they add to it."""
    added: dict[str, float] = {}
    before = _settings(model, {}) if has_ranks else None
    for callback in plugins.callbacks:
        metrics = row | added
        with collecting() as figures:
            callback(row["step"], model, metrics)
            for name in metrics.keys() - row.keys() - added.keys():
                log_figure(name, metrics[name])
        # A callback may run the model's `loss`, whose figures must not replace those of training.
        added |= {name: x for name, x in means(add_up(figures, {})).items() if name not in row}
    if has_ranks and _settings(model, {}) != before:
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
    return added


def _settings(value: Any, seen: dict[int, Any]) -> Any:
    """A model's plain attributes, at any depth, and which of its tensors are frozen."""
    if isinstance(value, bool | int | float | str | None):
        return repr(value)
    if isinstance(value, Tensor):
        return value.requires_grad
    if id(value) in seen or not isinstance(value, nn.Module | dict | list | tuple):
        return None
    seen[id(value)] = value
    children = vars(value) if isinstance(value, nn.Module) else value
    items = children.items() if isinstance(children, dict) else enumerate(children)
    return {key: _settings(x, seen) for key, x in items if not str(key).startswith("_")}
