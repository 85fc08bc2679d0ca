"""Making a model from its settings, after checking that it will fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from minitransformer.config import Config, ModelConfig
from minitransformer.errors import UserError
from minitransformer.models import Transformer
from minitransformer.runs.folder import RunFolder

__all__ = [
    "ModelMaker",
    "build",
    "card_memory",
    "maker_name",
]

ModelMaker = Callable[[ModelConfig, np.random.Generator], Any]


def maker_name(maker: ModelMaker | None) -> str:
    """What config.json calls the model. It is only ever compared, never imported."""
    if maker in (None, Transformer):
        return "Transformer"
    name = getattr(maker, "__name__", "custom")
    return "your Transformer" if name == "Transformer" else name


def build(config: Config, vocab_size: int, maker: ModelMaker | None) -> Any:
    shape = {setting.name: getattr(config, setting.name) for setting in fields(ModelConfig)}
    shape["vocab_size"] = vocab_size  # what the tokenizer reached, not the ceiling
    return (maker or Transformer)(ModelConfig(**shape), np.random.default_rng(config.seed))


@contextmanager
def card_memory(
    device: str, config: Config | None = None, folder: RunFolder | None = None
) -> Iterator[None]:
    """Say what to change if the GPU runs out of memory: the batches of `config`, or the model."""
    try:
        yield
    except MemoryError as error:
        if device != "cuda":
            raise
        advice = "The model itself does not fit: lower --d-model, --d-ff, --layers or --vocab-size."
        if config and folder:
            advice = (
                f"Try --batch-tokens {max(config.batch_tokens // 2, 2)} --accumulate "
                f"{2 * config.accumulate}, which keeps the size of a step."
            )
            if folder.numbered("step"):
                advice += f" That makes a new run: add --init-from {folder.path} and a new --out."
            else:
                advice += " Add --resume to use the same --out."
        raise UserError(
            f"The GPU ran out of memory. {advice} `nvidia-smi` shows what else holds some. {error}"
        ) from error
