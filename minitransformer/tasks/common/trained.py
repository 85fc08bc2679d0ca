"""What the models of text share: opening a run or a published model, and searching in batches."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from minitransformer import backend
from minitransformer.autograd import no_grad
from minitransformer.autograd.in_place import updates
from minitransformer.backend.precision import Plan
from minitransformer.config import Config, Device, Kernels
from minitransformer.data.text import clean, is_blank
from minitransformer.decoding.beam import Hypothesis
from minitransformer.decoding.next_token import cache_is_sound
from minitransformer.errors import UserError
from minitransformer.hardware.devices import pick_device
from minitransformer.hardware.limits import free_memory, usable_cores
from minitransformer.hardware.threads import blas_threads, workers
from minitransformer.interfaces import TextModel, Tokenizer, TranslationModel
from minitransformer.nn.hooks import is_changed, is_hooked
from minitransformer.nn.inference import fixed_weights
from minitransformer.nn.overrides import is_all_stock
from minitransformer.pretrained import is_published, open_published
from minitransformer.progress import Meter, Progress
from minitransformer.runs.folder import RunFolder
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.common.line_warnings import LineWarnings, spelled_out
from minitransformer.tasks.common.opening import StoredModel
from minitransformer.tasks.common.overlap import trained_on
from minitransformer.tasks.common.own_tokenizer import OwnTokenizer, Vocabulary, unwrapped
from minitransformer.user_code import Keywords

__all__ = ["Trained", "check_search", "check_text", "folder_of"]

_MOST_BEAM = 1000
_CHANCE_OVERLAP = 0.01  # any corpus repeats a few short sentences
_MOST_ROWS, _MOST_TOKENS = 1024, 32768  # hypotheses, and their source tokens, in one batch
_LEAST_SHARE = 32  # sentences; with fewer, threads would mostly wait for the interpreter


M = TypeVar("M", bound=TextModel)
T = TypeVar("T", bound=Tokenizer)


class Trained(Generic[M, T]):
    """A model with its vocabulary."""

    task_name: ClassVar[str]
    stack_count: ClassVar[int] = 2  # an encoder and a decoder
    gpu_plan: Plan | None = None  # for a GPU; float32 if unset
    _example: ClassVar[str] = ""  # of a published model that it can open
    run_folder: Path | None = None  # the folder that it came from
    line_warnings: LineWarnings | None = None  # a command sets it, to treat many calls as one input
    meter: Meter | None = None  # the same, for its count of finished sentences
    _own: OwnTokenizer | None = None  # for `_vocabulary`
    _tried: tuple[Any, bool] | None = None  # for `_use_cache`

    def __init__(
        self,
        model: M,
        tokenizer: T,
        *,
        kernels: str = "fused",
        threads: int | None = None,
        quiet: bool = False,
    ) -> None:
        if self.task_name != "translation" and not hasattr(tokenizer, "lost_characters"):
            raise UserError(f"A {type(self).__name__} needs an mt.Tokenizer, not one of your own.")
        self.model, self.tokenizer = model, tokenizer
        self._kernels, self._threads, self._say = kernels, threads, Progress(quiet).say

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        device: Device = "auto",
        kernels: Kernels = "fused",
        threads: int | None = None,
        model: ModelMaker | str | None = None,
        set: Keywords = None,
    ) -> Self:
        """Open a run folder or a published model. `model` is needed if the run's is not ours."""
        Config(device=device, kernels=kernels, threads=threads)  # which checks them
        network, tokenizer = cls._read(run, model, set)
        where, kind = pick_device(device, kernels, Progress().say)
        trained = cls(network.to(where), tokenizer, kernels=kind, threads=threads)
        trained.run_folder = folder_of(run)
        return trained

    @classmethod
    def _read(
        cls,
        run: str | os.PathLike[str],
        model: ModelMaker | str | None,
        keywords: Keywords,
        tokenizer: Tokenizer | None = None,
    ) -> tuple[M, T]:
        if is_published(run):
            if model or keywords or tokenizer is not None:
                given = "model= is" if model else "set= is" if keywords else "tokenizer= is"
                raise UserError(f"{given} for your own runs, not for published weights.")
            return cast(tuple[M, T], open_published(run, cls.task_name))
        folder = RunFolder(run)
        if cls._example and len(folder.path.parts) == 1 and not folder.path.exists():
            raise UserError(
                f"{folder.path} is not a run: there is no such folder. A published model is named "
                f"with its owner, as in {cls._example}."
            )
        stored = StoredModel.read(folder, cls.task_name, tokenizer)
        return cast(M, stored.open(model, keywords)), cast(T, unwrapped(stored.tokenizer))

    @property
    def _vocabulary(self) -> Vocabulary:
        """The tokenizer, with what ours and the published ones offer beyond the Protocol."""
        if hasattr(self.tokenizer, "lost_characters"):
            return cast(Vocabulary, self.tokenizer)
        if self._own is None or self._own.given is not self.tokenizer:
            self._own = OwnTokenizer(self.tokenizer)
        return self._own

    @contextmanager
    def _one_text(self) -> Iterator[None]:
        with no_grad(), backend.use_kernels(self._kernels), blas_threads(self._threads):
            yield

    def _warn_lost(self, texts: Sequence[str]) -> None:
        if lost := self._vocabulary.lost_characters(texts):
            self._say(f"Warning: the model has never seen {spelled_out(lost)}")

    def _add_lost(self, warnings: LineWarnings, texts: Sequence[str]) -> None:
        """`_warn_lost` for the lines of an input."""
        if lost := self._vocabulary.lost_characters(texts):
            known_as_lost = set(lost)  # characters, or for a user's tokenizer words
            warnings.add(
                "the model has never seen",
                "It cannot read what its vocabulary lacks. Replace those characters, and check "
                "the input's language and --encoding.",
                texts,
                (i for i, t in enumerate(texts) if known_as_lost & {*clean(t), *t.split()}),
                lost,
            )

    def _warn_if_trained_on(self, sources: Sequence[str]) -> None:
        sources = [source for source in sources if not is_blank(source)]
        count = max((trained_on(run, sources) or 0 for run in self._runs() if run), default=0)
        if count and count >= _CHANCE_OVERLAP * len(sources):
            self._say(
                f"Warning: the model was trained on {count:,} of these {len(sources):,} test "
                "sentences, so its scores are too high for new text. Give --test sentences that "
                "are not in --train."
            )

    def _runs(self) -> list[Path | None]:
        return [self.run_folder]

    def can_use_cache(self) -> bool:
        return self._use_cache

    def _cache_is_sound(self) -> bool:
        return cache_is_sound(cast(TranslationModel, self.model))  # a language model has its own

    @cached_property
    def _is_all_stock(self) -> bool:
        return is_all_stock(self.model)

    @cached_property
    def _searches_as_stock(self) -> bool:
        """A user's code might change a weight, or hook a layer, in the middle of a search."""
        return is_all_stock(self.model, but=("__init__", "loss"))

    @property
    def _use_cache(self) -> bool:
        """Tried once, and again if the model's `forward` is replaced or its hooks change.

        A user's layer may also matter only once it has learned, so then any update counts.
        """
        model, hooked = self.model, is_hooked(self.model)
        learned = None if self._is_all_stock else updates.count
        state = getattr(model, "forward", None), hooked, is_changed(model), learned
        if self._tried is None or self._tried[0] != state:
            was_sound = self._tried is None or self._tried[1]
            with no_grad(), backend.use_kernels(self._kernels):
                self._tried = state, self._cache_is_sound()
            if was_sound and not self._tried[1] and not hooked:
                self._say("Note: part of this model ignores the KV cache, so decoding is slower.")
        return self._tried[1]

    def _in_batches(
        self,
        search: Callable[[list[int]], list[list[Hypothesis]]],
        lengths: list[int],
        beam: int,
        batch_size: int,
    ) -> list[list[Hypothesis]]:
        """Call `search` with the indices of similar sentences. A blank one gets no hypotheses."""
        device = backend.device_of(self.model.parameters()[0].data)
        threads = self._threads_for(beam, max(lengths, default=0)) if device == "cpu" else 1
        most = min(batch_size, max(_MOST_ROWS // beam, 1))
        if device == "cpu":  # so that a short file still has a batch for each thread
            most = min(most, max(-(-len(lengths) // (threads or usable_cores())), _LEAST_SHARE))
        groups = _group(lengths, most, _MOST_TOKENS // beam)
        results: list[list[Hypothesis]] = [[] for _ in lengths]
        fixed = fixed_weights() if device == "cpu" and self._searches_as_stock else nullcontext()
        meter = self.meter or Meter(self._say, sum(map(len, groups)))

        def counted(rows: list[int]) -> list[list[Hypothesis]]:
            found = search(rows)
            meter.add(len(rows))
            return found

        with no_grad(), backend.use_kernels(self._kernels), fixed, workers(threads, device) as pool:
            for rows, found in zip(groups, pool.map(counted, groups), strict=True):
                if not all(found):
                    raise UserError("The model's outputs are not finite: its training diverged.")
                for i, hypotheses in zip(rows, found, strict=True):
                    results[i] = hypotheses
        return results

    def _threads_for(self, beam: int, longest: int) -> int | None:
        """A wide beam makes even one sentence too large a batch, and each thread holds its own."""
        if beam * longest <= _MOST_TOKENS:
            return self._threads
        # The KV cache, in float32, once the outputs are as long as the input.
        config, (free, _) = self.model.config, free_memory()
        needed = beam * longest * config.decoder_depth * 2 * config.d_model * 4
        if needed > free:
            raise UserError(
                f"--beam {beam} needs about {needed / 1e9:,.2f} GB for a sentence of {longest:,} "
                f"subwords, but {free / 1e9:.2f} GB of memory is free. Lower --beam."
            )
        return min(self._threads or usable_cores(), max(free // (2 * needed), 1))  # it doubles


def folder_of(run: str | os.PathLike[str]) -> Path | None:
    return None if is_published(run) else RunFolder(run).path.absolute()


def check_text(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"Pass one string, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeError:
        raise UserError("The text is not valid UTF-8.") from None


def check_search(beam: int, alpha: float, n_best: int, batch_size: int) -> None:
    if not isinstance(beam, Integral) or not 1 <= beam <= _MOST_BEAM:
        raise UserError(f"--beam must be a whole number from 1 to {_MOST_BEAM}, not {beam}.")
    if not isinstance(n_best, Integral) or not 1 <= n_best <= beam:
        raise UserError(f"--n-best must be from 1 to --beam ({beam}), not {n_best}.")
    if not 0 <= alpha <= 10:
        raise UserError(f"--alpha must be from 0 to 10, not {alpha}.")
    if batch_size < 1:
        raise UserError(f"--batch-size must be at least 1, not {batch_size}.")


def _group(lengths: list[int], most: int, most_tokens: int) -> list[list[int]]:
    """The indices of the sentences that are not blank, longest first, in batches."""
    groups: list[list[int]] = []
    for i in sorted((i for i, n in enumerate(lengths) if n), key=lambda i: -lengths[i]):
        if not groups or len(groups[-1]) >= min(most, most_tokens // lengths[groups[-1][0]]):
            groups.append([])
        groups[-1].append(i)
    return groups
