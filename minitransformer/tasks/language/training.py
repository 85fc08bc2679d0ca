"""Training on plain text: GPT predicts each next token, and BERT the ones that were hidden."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from minitransformer.config import FOR_TEXT, KINDS, NOT_FOR_TEXT, Config, Kind, Preset, flag
from minitransformer.data.batching import Batch, pad, shifted_batch
from minitransformer.data.corpus import Corpus
from minitransformer.data.running_text import BREAK, MASK, passages, windows
from minitransformer.data.spool import Sentences, Spool
from minitransformer.data.tokenizer import EOS, Tokenizer
from minitransformer.errors import UserError
from minitransformer.pretrained import Published, is_published
from minitransformer.pretrained.source import Source
from minitransformer.pretrained.vocabulary import ForGeneration
from minitransformer.progress import Progress
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.settings import read_file
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.common.fitting import Job, fit
from minitransformer.tasks.common.preparation import check_coverage, shorten
from minitransformer.tasks.common.task import Ids, Pair, Product, Task, Verdict
from minitransformer.tasks.language.filler import MaskFiller
from minitransformer.tasks.language.generator import TextGenerator

__all__ = ["task_for", "train_lm"]

_Path = str | os.PathLike[str]
_MASK_ID = EOS + 1  # the first symbol of a vocabulary
_LONGEST_WINDOW = 255  # for a published model, so that a batch has several to share among cores


def train_lm(
    *,
    out: _Path,
    kind: Kind | None = None,
    preset: Preset | None = None,
    config: _Path | None = None,
    resume: bool = False,
    model: ModelMaker | str | None = None,
    quiet: bool = False,
    profile: bool = False,
    **settings: Any,
) -> TextGenerator | MaskFiller:
    """Train on text files, as `minitransformer train-lm` does.

    Returns a `TextGenerator` if `kind` is "gpt" or "llama", and a `MaskFiller` if it is "bert".
    """
    task = task_for(kind, config, out if resume else None, settings.get("init_from"))
    job = Job(task, Progress(quiet), time.monotonic(), model, profile)
    return fit(job, out, settings, preset, config, resume)


def task_for(
    kind: Kind | None,
    config: _Path | None = None,
    resumed: _Path | None = None,
    init_from: _Path | None = None,
) -> Task:
    """With no kind named: that of the config file, or of the run being continued, or else GPT."""
    if config and Path(os.path.expanduser(config)).is_fifo():  # `fit` would find it empty
        raise UserError(f"--config {config} is a pipe, but is read twice. Save it as a file.")
    from_file: dict[str, Any] = {}
    with suppress(UserError):  # `fit` has more to say about a bad file or folder
        from_file = read_file(config, "kind") if config else {}
    kind = from_file.get("kind") if kind is None else kind
    if kind not in (None, *KINDS):
        raise UserError(f"--kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    for run in (resumed, init_from, from_file.get("init_from")):
        if stored := _kind_of(run, published=run is not resumed):
            if kind not in (None, stored):
                raise UserError(f"{run} began with --kind {stored}, and cannot become {kind}.")
            kind = stored
            break
    task: Task = _Filling() if kind == "bert" else _Continuing()
    task.kind = kind or "gpt"
    return task


def _kind_of(run: Any, published: bool) -> Any:
    with suppress(UserError):
        if isinstance(run, str | os.PathLike):
            if published and is_published(run):
                found = Published(Source(run)).model_type
                return "gpt" if found == "gpt2" else found if found in KINDS else None
            kind = RunFolder(run).read_config().get("kind")
            return kind if kind in list(KINDS) else None


class _Text(Task[Product]):
    """A "pair" is a passage and nothing. Its ids are no source, and a window for a target."""

    paired, defaults = False, FOR_TEXT
    symbols: tuple[str, ...] = ()

    def check(self, config: Config) -> None:
        if not config.train:
            raise UserError("Give the data: --train TEXT, as one or more files.")
        for name in NOT_FOR_TEXT:
            if getattr(config, name) is not None:
                raise UserError(f"{flag(name)} does not apply to plain text.")
        # The later positions would never be trained, unless another model has done that.
        if config.max_length > config.batch_tokens and not config.init_from:
            raise UserError(
                f"A window of --max-length {config.max_length} does not fit in --batch-tokens "
                f"{config.batch_tokens}. Raise that, or shorten the window."
            )

    def read(self, paths: Sequence[Any], config: Config, account: Corpus) -> Iterator[Pair]:
        return ((passage, "") for passage in passages(paths, config.encoding))

    def vocabulary(self, pairs: Spool, size: int) -> Tokenizer:
        return Tokenizer.train_on_stream(Sentences(pairs, (0,)), size, self.symbols)

    def check_inherited(
        self, pairs: Spool, tokenizer: Tokenizer, say: Callable[[str], None]
    ) -> None:
        check_coverage(pairs, (0,), tokenizer, say)

    def encode(self, pairs: list[Pair], tokenizer: Tokenizer, room: int) -> Iterable[Ids]:
        texts = (text for text, _ in pairs)
        if isinstance(tokenizer, ForGeneration):
            return (([], ids) for ids in tokenizer.windows(texts, min(room, _LONGEST_WINDOW)))
        return (([], ids) for ids in windows(texts, tokenizer, room))

    def judge(self, trained: Product, pairs: list[Pair], loss: float) -> Verdict:
        words = pairs[0][0].replace(BREAK, " ").replace(MASK, " ")[:60].split()
        details = [f"  {shorten(self.example(trained, words))}".replace("\n", " / ")]
        return Verdict([-loss], "perplexity", math.exp(min(loss, 100)), details)

    def example(self, trained: Product, words: list[str]) -> str:
        raise NotImplementedError


class _Continuing(_Text[TextGenerator]):
    product = TextGenerator

    def batch(self, sources: Any, targets: Any, vocabulary: Any, rng: np.random.Generator) -> Batch:
        if isinstance(vocabulary, ForGeneration):  # whose id 0 is a token like any other
            return shifted_batch(*pad(sources), targets, padding=-1)
        return Batch.continuing(targets)

    def example(self, trained: TextGenerator, words: list[str]) -> str:
        prompt = " ".join(words[:3])
        return prompt + trained.generate(prompt, max_tokens=20, seed=0)


class _Filling(_Text[MaskFiller]):
    product, symbols = MaskFiller, (MASK,)

    def batch(self, sources: Any, targets: Any, vocabulary: Any, rng: np.random.Generator) -> Batch:
        """Hide 15% of the tokens, other ones in every epoch.

        Real text has no [MASK], so a tenth of those become a random token, and a tenth stay.
        """
        shown, places, answers, size = [], [], [], len(vocabulary)
        for ids in targets:
            where = np.sort(rng.permutation(len(ids))[: max(round(0.15 * len(ids)), 1)])
            luck, random = rng.random(len(where)), rng.integers(_MASK_ID + 1, size, len(where))
            shown.append(np.array(ids, np.int32))
            shown[-1][where] = np.select([luck < 0.8, luck < 0.9], [_MASK_ID, random], ids[where])
            places.append(where)
            answers.append(ids[where])
        return Batch.blanks(shown, places, answers)

    def example(self, trained: MaskFiller, words: list[str]) -> str:
        text = " ".join([*words[:2], MASK, *words[3:]])
        if len(trained.running_text.with_blanks(text)) > trained.model.config.max_length:
            text = MASK
        return f"{text}  ->  {', '.join(word for word, _ in trained.fill(text, top=3)[0])}"
