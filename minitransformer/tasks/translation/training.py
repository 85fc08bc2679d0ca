"""Training a translator."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minitransformer import interfaces
from minitransformer.config import Config, Preset, flag
from minitransformer.data.batching import Batch
from minitransformer.data.corpus import Corpus, stream_corpus
from minitransformer.data.spool import Sentences, Spool
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.errors import UserError
from minitransformer.progress import Progress
from minitransformer.scoring import bleu_chrf
from minitransformer.tasks.common.building import ModelMaker
from minitransformer.tasks.common.fitting import Job, fit
from minitransformer.tasks.common.own_tokenizer import batch_for, target_ids
from minitransformer.tasks.common.preparation import check_coverage, shorten
from minitransformer.tasks.common.task import Ids, Pair, Task, Verdict
from minitransformer.tasks.translation.translator import Translator

__all__ = ["Translation", "train"]

_Path = str | os.PathLike[str]
_NOISE = 5  # BLEU


def train(
    *,
    out: _Path,
    preset: Preset | None = None,
    config: _Path | None = None,
    resume: bool = False,
    model: ModelMaker | str | None = None,
    tokenizer: interfaces.Tokenizer | None = None,
    quiet: bool = False,
    profile: bool = False,
    **settings: Any,
) -> Translator:
    """Train a translator into the folder `out`, as `minitransformer train` does.

    Each flag of that command is a keyword here: `train=("a.en", "a.de"), d_model=64, epochs=5`.
    `model` is a class or function of (config, rng), or its name as --model takes it, and
    `set={"window": 8}` gives it keywords. A `tokenizer` takes the place of the learned one.
    """
    job = Job(Translation(), Progress(quiet), time.monotonic(), model, profile, tokenizer=tokenizer)
    return fit(job, out, settings, preset, config, resume)


class Translation(Task[Translator]):
    product = Translator

    def check(self, config: Config) -> None:
        for name in ("train", "valid", "extra"):
            paths = getattr(config, name)
            if paths is not None and len(paths) not in (1, 2):
                raise UserError(f"{flag(name)} takes one or two files, not {len(paths)}.")
        if not config.train and not config.dataset:
            raise UserError(
                "Give the data: --train SOURCE TARGET, --train PAIRS or --dataset NAME."
            )
        if not config.init_from and (config.to, config.prefix) != (None, None):
            raise UserError("--to and --prefix are for a published translator in --init-from.")

    def read(self, paths: Sequence[Any], config: Config, account: Corpus) -> Iterator[Pair]:
        names = "columns", "header", "encoding", "delimiter"
        return stream_corpus(paths, account, **{name: getattr(config, name) for name in names})

    def vocabulary(self, pairs: Spool, size: int) -> Tokenizer:
        return Tokenizer.train_on_stream(Sentences(pairs), size)

    def check_inherited(
        self, pairs: Spool, tokenizer: Tokenizer, say: Callable[[str], None]
    ) -> None:
        check_coverage(pairs, (0, 1), tokenizer, say)

    def encode(self, pairs: list[Pair], tokenizer: Tokenizer, room: int) -> list[Ids]:
        sources, targets = zip(*pairs, strict=True)
        return list(zip(tokenizer.encode(sources), target_ids(tokenizer, targets), strict=True))

    def batch(self, sources: Any, targets: Any, vocabulary: Any, rng: np.random.Generator) -> Batch:
        return batch_for(sources, targets, vocabulary)

    def judge(self, trained: Translator, pairs: list[Pair], loss: float) -> Verdict:
        """By the BLEU of greedy translations."""
        sources, references = zip(*pairs, strict=True)
        outputs = trained.translate(sources, beam=1, batch_size=128)
        bleu = bleu_chrf.bleu(outputs, references)
        shown = dict.fromkeys([0, len(outputs) // 2])
        details = [f"  {shorten(sources[i])}  ->  {shorten(outputs[i])}" for i in shown]
        if len(set(outputs)) == 1 < len(set(references)):
            details.append(
                "Warning: every sentence gets the same translation. If that lasts, train for "
                "longer or lower --lr."
            )
        # Near zero, BLEU is the luck of a few four-word matches; chrF still tells models apart.
        score = [bleu, 0.0] if bleu >= _NOISE else [0.0, bleu_chrf.score(outputs, references).chrf]
        return Verdict(score, "BLEU", bleu, details)
