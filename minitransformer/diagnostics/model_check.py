"""The gradient check of a whole model that the user names."""

from dataclasses import replace

from minitransformer.autograd import gradcheck
from minitransformer.autograd.checking import Report
from minitransformer.config import Config
from minitransformer.data.batching import Batch
from minitransformer.errors import UserError
from minitransformer.interfaces import Model
from minitransformer.tasks.common.building import STOCK, Maker, build
from minitransformer.user_code import find

__all__ = ["check_model"]

_SMALL = Config(vocab_size=11, layers=1, d_model=8, d_ff=12, heads=2, max_length=16)
# Of unequal lengths, so that there is padding, and long enough for a small window to hide some.
_SOURCES = [[4, 5, 5, 9, 7, 10, 6, 8, 4, 7], [6, 8, 9]]
_TARGETS = [[5, 10], [6, 4, 4, 8, 9, 7, 5, 10, 6]]


def check_model(model: str | None, keywords: tuple[str, ...] | None) -> tuple[str, Report]:
    """The model's name, and the check of its loss with respect to every parameter."""
    stock = {name: kind for models in STOCK.values() for name, kind in models.items()}
    maker = Maker(find("transformer" if model is None else model, "--model", stock))
    network = build(maker.configured(replace(_SMALL, set=keywords)), _SMALL.vocab_size, maker)
    if not hasattr(network, "loss"):
        raise UserError(
            f"{maker.name} has no loss(batch, smoothing), so it is not a whole model. To check a "
            "layer, call mt.gradcheck(layer, x) in Python."
        )
    return maker.name, gradcheck(network.loss, _batch_for(network), 0.1)


def _batch_for(model: Model) -> Batch:
    """A decoder alone continues texts, an encoder alone fills in blanks, and both translate."""
    if hasattr(model, "decode") and not hasattr(model, "encode"):
        return Batch.continuing(_TARGETS)
    if hasattr(model, "encode") and not hasattr(model, "decode"):
        return Batch.blanks(_SOURCES, [[0, 7], [1]], [[6, 5], [9]])
    return Batch.of(_SOURCES, _TARGETS)
