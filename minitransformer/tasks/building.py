"""Making a model from its settings, after checking that it will fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from minitransformer.backend.limits import free_memory, usable_cores
from minitransformer.config import Config, ModelConfig
from minitransformer.errors import UserError
from minitransformer.models import Transformer
from minitransformer.training.run_folder import RunFolder

__all__ = ["ModelMaker", "build", "card_memory", "check_memory", "maker_name", "parameter_count"]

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


def _attention_width(config: ModelConfig) -> tuple[int, int]:
    head = config.d_model // config.heads
    return config.heads * (config.d_k or head), config.heads * (config.d_v or head)


def parameter_count(config: ModelConfig, vocab_size: int, stacks: int = 2) -> int:
    """The Transformer's size, or with one stack GPT's, worked out without building it."""
    D, (keys, values) = config.d_model, _attention_width(config)
    shared = (keys + values) * (config.kv_heads or config.heads) // config.heads

    def linear(inputs: int, outputs: int) -> int:
        return (inputs + config.bias) * outputs

    norm = D if config.norm_type == "rms" else 2 * D
    attention = linear(D, keys + shared) + linear(values, D) + norm
    widened = config.d_ff * (2 if config.activation == "swiglu" else 1)
    feed_forward = linear(D, widened) + linear(config.d_ff, D) + norm
    positions = config.max_length * D if config.positions == "learned" else 0
    stack = config.layers * (attention + feed_forward) + positions + norm * (config.norm == "pre")
    return vocab_size * D + stacks * stack + (stacks - 1) * config.layers * attention


def check_memory(
    config: Any, vocab_size: int, batch_tokens: int | None = None, stacks: int = 2
) -> None:
    """Refuse a model that cannot fit: to train on `batch_tokens` at a time, or else to load."""
    parameters = parameter_count(config, vocab_size, stacks)
    floats, advice = 3 * parameters, ""
    if batch_tokens is not None:
        # Weights, two moments, a gradient for each thread, and the copies made to save them.
        floats = parameters * (7 + (config.threads or usable_cores()))
        saved = 6 * sum(_attention_width(config)) + 10 * config.d_model + 2 * config.d_ff
        floats += batch_tokens * config.layers * saved * stacks // 2
        advice = " Lower --d-model, --d-ff, --layers, --vocab-size, --batch-tokens or --threads."
    free, limit = free_memory()
    if 4 * floats > free:
        raise UserError(
            f"A model of {parameters:,} parameters needs about {4 * floats / 1e9:,.2f} GB here, "
            f"but {free / 1e9:.2f} GB of memory is free{limit and f' under {limit}'}.{advice}"
        )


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
