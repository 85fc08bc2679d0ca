"""What one kind of job must say for the one training path to run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from minitransformer.config import Config
from minitransformer.data.batching import Batch
from minitransformer.data.corpus import Corpus
from minitransformer.data.spool import Spool
from minitransformer.data.tokenizer import Tokenizer

if TYPE_CHECKING:
    from minitransformer.tasks.common.trained import Trained

__all__ = ["Ids", "Pair", "Product", "Task", "Verdict"]

Product = TypeVar("Product", bound="Trained")  # what comes out, such as a `Translator`
Pair = tuple[str, str]
Ids = tuple[list[int], list[int]]


class Verdict(NamedTuple):
    """What a task makes of a model's outputs on the validation pairs."""

    score: list[float]  # higher is better; later entries break ties
    name: str  # of the headline figure
    figure: float
    details: list[str]


class Task(ABC, Generic[Product]):
    product: type[Product]
    defaults: ClassVar[dict[str, Any]] = {}  # changes to the default preset
    kind: str | None = None  # of language model; `KINDS` has its changes to any preset
    paired: ClassVar[bool] = True  # if not, it learns from running text

    @abstractmethod
    def check(self, config: Config) -> None:
        """Refuse settings that make no sense for this task."""

    @abstractmethod
    def read(self, paths: Sequence[Any], config: Config, account: Corpus) -> Iterator[Pair]:
        """Stream pairs of clean text, noting in `account` whatever is left out."""

    @abstractmethod
    def vocabulary(self, pairs: Spool, size: int) -> Tokenizer: ...

    @abstractmethod
    def check_inherited(
        self, pairs: Spool, tokenizer: Tokenizer, say: Callable[[str], None]
    ) -> None:
        """Warn of, or refuse, data that the vocabulary of --init-from does not cover."""

    @abstractmethod
    def encode(self, pairs: list[Pair], tokenizer: Tokenizer, room: int) -> Iterable[Ids]:
        """Training leaves out whatever has more than `room` ids on a side."""

    @abstractmethod
    def judge(self, trained: Product, pairs: list[Pair], loss: float) -> Verdict: ...

    def batch(self, sources: Any, targets: Any, vocabulary: Any, rng: np.random.Generator) -> Batch:
        """What the model is to learn from these ids."""
        return Batch.of(sources, targets)

    def split_seed(self, config: Config) -> int:
        """Decides which pairs are held out for validation."""
        return config.seed
