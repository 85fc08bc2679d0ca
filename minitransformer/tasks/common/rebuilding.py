"""Whether a model in memory is all in its class, its settings and its weights."""

from dataclasses import fields
from typing import Any

import numpy as np

from minitransformer.config import Config, ModelConfig
from minitransformer.errors import UserError
from minitransformer.interfaces import TextModel
from minitransformer.tasks.common.building import Maker, build
from minitransformer.tasks.common.probe import Probe
from minitransformer.user_code import Keywords, write_keywords

__all__ = ["rebuilt", "settings_of"]


def settings_of(model: TextModel, vocab_size: int, keywords: Keywords) -> Config:
    shape: dict[str, Any] = {s.name: getattr(model.config, s.name) for s in fields(ModelConfig)}
    if shape["vocab_size"] != vocab_size:
        raise UserError(
            f"The model has {shape['vocab_size']:,} tokens, but its tokenizer has {vocab_size:,}. "
            "Build it with vocab_size=len(tokenizer)."
        )
    return Config(**shape, set=write_keywords(keywords))


def rebuilt(model: TextModel, config: Config, maker: Maker) -> Probe | None:
    """A new model from `maker` with the same weights, on the CPU, if it computes the same."""
    size, weights = config.vocab_size, model.weights()
    if broken := [name for name, x in weights.items() if not (x < np.inf).all()]:
        raise UserError(f"{broken[0]} is not finite: the model's training diverged.")
    twin = build(config, size, maker)
    try:  # the model may have more weights, which only its loss uses
        twin.load_weights({name: weights[name] for name in twin.weights().keys() & weights})
    except ValueError:
        return None
    probe = Probe(twin, maker.task, size)
    return probe if probe.matches(Probe(model, maker.task, size).take(), lenient=True) else None
