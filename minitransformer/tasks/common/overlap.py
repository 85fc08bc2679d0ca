"""Which sentences a run was trained on. A score on those measures memory, not skill."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from minitransformer.config import Config
from minitransformer.data.batching import Pairs
from minitransformer.data.text import clean
from minitransformer.data.tokenizer import Tokenizer
from minitransformer.errors import UserError
from minitransformer.runs.folder import RunFolder
from minitransformer.runs.settings import stored_config
from minitransformer.tasks.common.own_tokenizer import Vocabulary, reopened
from minitransformer.tasks.common.preparation import read_texts, token_cache

__all__ = ["trained_on", "training_pairs"]

_MOST_BYTES = 20_000_000  # of data that is worth reading again, when the token cache is gone
_UNKNOWABLE = UserError, OSError, MemoryError, RecursionError


def trained_on(run: Path, sources: Sequence[str]) -> int | None:
    """How many of these sources are training data of the run, or of those it was fine-tuned from.

    A parser's source is its words, joined by spaces. None means that it cannot be known.
    """
    found: list[set[int]] = []
    with suppress(*_UNKNOWABLE):
        for folder in _lineage(RunFolder(run)):
            with suppress(*_UNKNOWABLE):
                found.append(_places(folder, sources))
    return len(set().union(*found)) if found else None


def training_pairs(run: Path) -> Iterator[Pairs]:
    """The ids that the run was trained on, then those of each run that it was fine-tuned from."""
    for folder in _lineage(RunFolder(run)):
        if (pairs := _cached(folder, Tokenizer(folder.read_tokenizer()))) is None:
            raise UserError(
                f"{folder.path / 'tokens.bin'} is missing or damaged. This makes it again: "
                f"{folder.resume_command()}"
            )
        yield pairs


def _cached(folder: RunFolder, tokenizer: Vocabulary) -> Pairs | None:
    if "data" not in folder.read_config():
        raise UserError(f"{folder.path} does not say what it was trained on.")
    fingerprint, config = folder.read_fingerprints()["train"], stored_config(folder)
    found = token_cache(folder.path, fingerprint, tokenizer, config).read()
    return found and found[0]


def _lineage(folder: RunFolder) -> Iterator[RunFolder]:
    """The run, its parent and so on. A folder with another vocabulary is no longer the parent."""
    vocabulary, seen = folder.read_tokenizer(), set()
    while folder.path not in seen and folder.read_tokenizer() == vocabulary:
        yield folder
        seen.add(folder.path)
        folder = RunFolder(stored_config(folder).init_from or folder.path)


def _places(folder: RunFolder, sources: Sequence[str]) -> set[int]:
    """The token cache holds just the pairs that were trained on, even if the data has moved."""
    config, tokenizer = stored_config(folder), reopened(folder.read_tokenizer(), None)
    if (pairs := _cached(folder, tokenizer)) is not None:
        return _among_ids(pairs, tokenizer.encode(sources))
    wanted = set(map(clean, sources))
    known = {text for text in map(clean, _read_again(folder, config)) if text in wanted}
    return {i for i, source in enumerate(sources) if clean(source) in known}


def _among_ids(pairs: Pairs, sources: list[list[int]]) -> set[int]:
    """Sift the corpus by a hash of a few ids of each source, then compare the rest in full."""

    def sketch(pairs: Pairs) -> np.ndarray:
        starts, sizes = pairs.starts[:-1:2], pairs.lengths[:, 0] - 1
        total = sizes.astype(np.int64)
        for eighth in range(8):
            total = total * 1_000_003 + pairs.ids[starts + sizes * eighth // 8]  # it may wrap
        return total

    likely = np.isin(sketch(pairs), sketch(Pairs((ids, ()) for ids in sources if ids)))
    known = {tuple(pairs.sides([i])[0][0].tolist()) for i in np.flatnonzero(likely).tolist()}
    return {i for i, ids in enumerate(sources) if tuple(ids) in known}


def _read_again(folder: RunFolder, config: Config) -> Iterator[str]:
    """The training sources, from small files that are still as they were."""
    from minitransformer.tasks.parsing.training import Parsing  # their products import this module
    from minitransformer.tasks.translation.training import Translation

    paths = [Path(p) for names in (config.train, config.valid, config.extra) for p in names or ()]
    files = [file for path in paths for file in (path, *path.rglob("*")) if not file.is_dir()]
    # A pipe would be waited for, and a --dataset might be downloaded.
    if config.train and all(map(Path.is_file, files)):
        task = Parsing() if folder.read_config().get("task") == "parsing" else Translation()
        if sum(file.stat().st_size for file in files) <= _MOST_BYTES:
            texts = read_texts(task, config, Path(tempfile.gettempdir()), lambda _: None)
            if texts.fingerprints == folder.read_fingerprints():
                return (source for source, _ in texts.train)
    raise UserError(f"The training data of {folder.path} is gone, changed or large.")
