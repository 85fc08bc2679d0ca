"""What a model, a tokenizer and an optimiser must offer. Training tries each before it starts.

These are Protocols: a model or a tokenizer fits by having the methods, whatever it inherits from.
B is the batch, S the source length, T the target length, D d_model and V the vocabulary.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:
    import numpy as np

    from minitransformer.autograd import Tensor
    from minitransformer.backend import Array
    from minitransformer.config import ModelConfig
    from minitransformer.nn import KVCache

__all__ = [
    "LanguageModel",
    "MaskedModel",
    "Model",
    "Optimizer",
    "TextModel",
    "Tokenizer",
    "TranslationModel",
]


class Model(Protocol):
    """All that training needs. `nn.Module` provides everything but `loss`."""

    def loss(self, batch: Any, smoothing: float = 0.0) -> Tensor:
        """A scalar: the sum, not the mean, over the batch's target tokens."""

    def __call__(self, *inputs: Any, **options: Any) -> Any: ...
    def parameters(self) -> list[Tensor]: ...
    def named_parameters(self) -> dict[str, Tensor]: ...
    def weights(self) -> dict[str, np.ndarray]: ...
    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None: ...
    def to(self, device: str) -> Self: ...


class TextModel(Model, Protocol):
    """What the three kinds below have in common."""

    config: ModelConfig

    def logits(self, states: Tensor) -> Tensor:
        """States (..., D) to logits (..., V). It must treat each position by itself."""


class TranslationModel(TextModel, Protocol):
    """What translating and parsing need. `Transformer` is one."""

    def encode(self, source: Array, lengths: Array) -> Tensor:
        """Token ids (B, S) and their lengths (B,) to a memory, with a row for each sentence."""

    def decode(
        self, target: Array, memory: Tensor, source_lengths: Array, cache: KVCache | None = None
    ) -> Tensor:
        """Target ids (B, T) to states (B, T, D). It may ignore `cache`, and is then slower."""


class LanguageModel(TextModel, Protocol):
    """What generating text needs. `GPT` is one."""

    def decode(self, ids: Array, cache: KVCache | None = None) -> Tensor:
        """Token ids (B, T) to states (B, T, D). It may ignore `cache`, and is then slower."""


class MaskedModel(TextModel, Protocol):
    """What filling in blanks needs. `BERT` is one."""

    def encode(self, ids: Array, lengths: Array | None = None) -> Tensor:
        """Token ids (B, S) to states (B, S, D)."""


class Tokenizer(Protocol):
    """Text to ids and back. Ids 0 to 3 mean padding, unknown, start and end."""

    def __len__(self) -> int:
        """The size of the vocabulary."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without a start or an end."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of one sentence's ids."""

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The token behind each id, to label plots with."""


class Optimizer(Protocol):
    """What the training step needs. `optim.Optimizer` provides it all, given an `update`.

    A run must also save the optimiser's state, so `optimizer=` takes a subclass of that class.
    """

    weights: Array  # every parameter, in one flat array
    grads: Array  # their gradients, laid out alike

    def views(self, flat: Array) -> dict[Tensor, Array]:
        """Cut an array that is laid out like `weights` into one view for each parameter."""

    def zero_grad(self) -> None: ...

    def clip(self, max_norm: float) -> float | Array:
        """Shrink the gradient to this length if it is longer, and return its old length."""

    def step(self, rate: float) -> None: ...
