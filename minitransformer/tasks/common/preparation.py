"""From the files that a run names to tokenised pairs, with an account of what was found."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from minitransformer.config import Config
from minitransformer.data.batching import Pairs
from minitransformer.data.corpus import Corpus, fingerprint, held_out_sources
from minitransformer.data.datasets import fetch
from minitransformer.data.running_text import BREAK
from minitransformer.data.spool import Sentences, Spool
from minitransformer.data.token_cache import TokenCache
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.errors import UserError
from minitransformer.pretrained.vocabulary import PublishedVocabulary
from minitransformer.tasks.common.own_tokenizer import OwnTokenizer, Vocabulary
from minitransformer.tasks.common.task import Ids, Pair, Task

__all__ = [
    "Texts",
    "Tokenised",
    "check_coverage",
    "read_texts",
    "shorten",
    "token_cache",
    "tokenise",
]

_CHUNK = 10_000  # pairs tokenised at a time, to bound the lists of ints
_Say = Callable[[str], None]


@dataclass
class Texts:
    train: Spool
    valid: list[Pair]
    skipped: Counter[str]  # of the training files' rows, by reason
    held_out: bool

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return {"train": fingerprint(self.train), "valid": fingerprint(self.valid)}

    @property
    def is_large(self) -> bool:
        """Whether each stage takes long enough to deserve a word."""
        return len(self.train) > 200_000


@dataclass
class Tokenised:
    train: Pairs
    valid: Pairs


def read_texts(task: Task, config: Config, folder: Path, say: _Say) -> Texts:
    """A large corpus waits in a temporary file in `folder`."""

    unit = "pairs" if task.paired else "passages"

    def read(paths: Sequence[Any], skipped: Counter[str]) -> Iterator[Pair]:
        account = Corpus(skipped=skipped)
        for count, pair in enumerate(task.read(paths, config, account), 1):
            yield pair
            if count % 1_000_000 == 0:
                say(f"Reading: {count:,} {unit} so far.")
        for note in account.notes:
            say(note)

    files = fetch(config.dataset, say) if config.dataset else {}
    skipped: Counter[str] = Counter()
    train = Spool(read(config.train or files["train"], skipped), folder)
    if valid_paths := config.valid or files.get("valid"):
        left_out: Counter[str] = Counter()
        valid = list(read(valid_paths, left_out))
        if left_out:
            say(f"Validation: {_reasons(left_out)}")
        _warn_of_overlap(train, valid, say)
    elif not task.paired and len(train) < 2:
        raise UserError("The text is too short to hold any out. Add a page more, or give --valid.")
    else:
        held = held_out_sources(train, task.split_seed(config))
        valid = [pair for pair in train if pair[0] in held]
        train = Spool((pair for pair in train if pair[0] not in held), folder)
    if config.extra:
        before, validated = len(train), {source for source, _ in valid}
        train.extend(_without(validated, read(config.extra, skipped), skipped))
        say(f"--extra adds {len(train) - before:,} {unit}.")
    return Texts(train, valid, skipped, held_out=not valid_paths)


def _warn_of_overlap(train: Spool, valid: list[Pair], say: _Say) -> None:
    """Short sentences repeat by chance in any corpus, so the share is of characters."""
    lines = [line for source, _ in valid for line in source.split(BREAK) if line]
    wanted = set(lines)
    shared = {line for source, _ in train for line in source.split(BREAK) if line in wanted}
    seen = [line for line in lines if line in shared]
    if 100 * sum(map(len, seen)) > sum(map(len, lines)):
        say(
            f"Warning: {len(seen):,} of the {len(lines):,} validation sentences are also in the "
            "training data, so validation rewards memorising. Give a --valid that shares none "
            "with --train, or leave --valid out to have some held out."
        )


def _without(sources: set[str], pairs: Iterator[Pair], skipped: Counter[str]) -> Iterator[Pair]:
    for pair in pairs:
        if pair[0] in sources:
            skipped["extra, with a validation sentence"] += 1
        else:
            yield pair


def tokenise(
    task: Task, texts: Texts, tokenizer: Vocabulary, config: Config, folder: Path, say: _Say
) -> Tokenised:
    """Training leaves out pairs that are too long. Validation cuts them, so that none is lost."""
    train, unfit = _training_pairs(task, texts, tokenizer, config, folder, say)
    skipped, cut = texts.skipped + unfit, config.max_length - 1
    room = min(cut, config.batch_tokens - 1)
    if not len(train):
        raise UserError(f"No pair is left to train on: {_reasons(skipped)}")
    valid = Pairs((s[:cut], t[:cut]) for s, t in _encoded(task, texts.valid, tokenizer, room))
    pairs = Tokenised(train, valid)
    if task.paired:
        _report_pairs(texts, pairs, skipped, say)
    else:
        _report_text(texts, pairs, say)
    if isinstance(tokenizer, Tokenizer) and len(tokenizer) <= config.vocab_size:
        say(f"Vocabulary: {len(tokenizer):,} subwords, of at most {config.vocab_size:,}.")
    elif isinstance(tokenizer, PublishedVocabulary):
        prefix = getattr(tokenizer, "prefix", None)
        task_note = f' Each source gets the prefix "{prefix}".' if prefix else ""
        say(f"Vocabulary: the {len(tokenizer):,} tokens of {tokenizer.title}.{task_note}")
    else:
        say(f"Vocabulary: the {len(tokenizer):,} tokens of your tokenizer.")
    if config.init_from and not isinstance(tokenizer, OwnTokenizer):
        task.check_inherited(texts.train, tokenizer, say)
    return pairs


def _report_text(texts: Texts, pairs: Tokenised, say: _Say) -> None:
    train, valid = (int((part.lengths[:, 1] - 1).sum()) for part in (pairs.train, pairs.valid))
    how = "held out" if texts.held_out else "more"
    say(f"Read {train:,} subwords to train on, and {valid:,} {how} for validation.")
    say(f"  {shorten(next(iter(texts.train))[0].replace(BREAK, ' / '))}")


def _report_pairs(texts: Texts, pairs: Tokenised, skipped: Counter[str], say: _Say) -> None:
    train, valid = pairs.train, pairs.valid
    read = len(train) + skipped.total() + texts.held_out * len(valid)
    validation = "held out for validation" if texts.held_out else "more for validation"
    say(f"Read {read:,} pairs: {len(train):,} to train on, {len(valid):,} {validation}.")
    if skipped:
        say(f"  {_reasons(skipped)}")
    for place in (0, min(len(texts.train) // 2, 100_000)):
        source, target = next(islice(texts.train, place, None))
        say(f"  {shorten(source)}  ->  {shorten(target)}")
    (S, T), (most_S, most_T) = np.median(train.lengths, 0), train.lengths.max(0)
    say(f"Subwords a sentence: source {S:.0f} (up to {most_S}), target {T:.0f} (up to {most_T}).")


def token_cache(
    folder: Path, fingerprint: str, tokenizer: Vocabulary, config: Config
) -> TokenCache:
    vocabulary = hashlib.sha256(tokenizer.to_bytes()).hexdigest()
    key = f"{fingerprint} {vocabulary} {min(config.max_length, config.batch_tokens)}"
    return TokenCache(folder, key, len(tokenizer))


def _training_pairs(
    task: Task, texts: Texts, tokenizer: Vocabulary, config: Config, folder: Path, say: _Say
) -> tuple[Pairs, Counter[str]]:
    """From the cache if it fits. With them, the counts of the pairs that do not fit a batch."""
    limit = min(config.max_length, config.batch_tokens)
    setting = "--max-length" if limit == config.max_length else "--batch-tokens"
    cache = token_cache(folder, texts.fingerprints["train"], tokenizer, config)
    if found := cache.read():
        return found
    unfit: Counter[str] = Counter()

    def counted() -> Iterator[Pair]:
        for count, pair in enumerate(texts.train, 1):
            yield pair
            if count % 500_000 == 0:
                say(f"Tokenising: {count / len(texts.train):.0%}")

    def fitting() -> Iterator[Ids]:
        for source, target in _encoded(task, counted(), tokenizer, limit - 1):
            if not target or (task.paired and not source):
                unfit["with nothing visible on one side"] += 1
            elif max(len(source), len(target)) >= limit:  # EOS takes a place too
                unfit[f"longer than {setting} {limit}"] += 1
            else:
                yield source, target

    return cache.write(fitting(), unfit), unfit


def check_coverage(pairs: Spool, sides: tuple[int, ...], tokenizer: Tokenizer, say: _Say) -> None:
    """An inherited vocabulary has only the characters of the text that it was learned from."""
    for side in sides:
        name = ("source", "target")[side] if len(sides) > 1 else "text's"
        counts = Counter(chain.from_iterable(Sentences(pairs, (side,))))
        if isinstance(tokenizer, PublishedVocabulary):  # it may know a character only in a word
            lost = tokenizer.lost_characters(_with_new_characters(Sentences(pairs, (side,))))
            unknown = sorted(lost, key=lambda c: -counts[c])
        else:
            unknown = tokenizer.unknown_characters(c for c, _ in counts.most_common())
        share = sum(counts[c] for c in unknown) / counts.total()
        amount = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        finding = f"vocabulary lacks {amount} of the {name} characters: {' '.join(unknown[:10])}"
        if share > 0.2:
            raise UserError(f"The --init-from run's {finding}. Train without --init-from.")
        if unknown:
            say(f"Warning: the inherited {finding}")


def _with_new_characters(texts: Iterable[str]) -> Iterator[str]:
    seen: set[str] = set()
    for text in texts:
        if not seen.issuperset(text):
            seen.update(text)
            yield text


def shorten(text: str, width: int = 110) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _encoded(task: Task, pairs: Iterable[Pair], tokenizer: Vocabulary, room: int) -> Iterator[Ids]:
    rest = iter(pairs)
    while chunk := list(islice(rest, _CHUNK)):
        yield from task.encode(
            chunk, cast(Tokenizer, tokenizer), room
        )  # only `train` takes another


def _reasons(skipped: Counter[str]) -> str:
    return "Skipped " + "; ".join(f"{count:,} ({why})" for why, count in skipped.items()) + "."
