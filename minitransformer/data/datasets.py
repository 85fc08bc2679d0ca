"""Named corpora, downloaded once from a pinned commit and checked against their checksums."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path

from minitransformer.errors import UserError
from minitransformer.files import atomic_write, cache_folder, writable_cache

__all__ = ["DATASETS", "fetch"]

#: Each name, with its source and target language.
DATASETS = {
    "multi30k-en-de": ("en", "de"),
    "multi30k-de-en": ("de", "en"),
    "multi30k-en-fr": ("en", "fr"),
}

_COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
_ADDRESS = f"https://raw.githubusercontent.com/multi30k/dataset/{_COMMIT}/data/task1/raw"
_SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
_SHA256 = {
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
}
_CREDIT = (
    "Multi30k is by Elliott, Frank, Sima'an and Specia (2016), and its French by Elliott, Frank, "
    "Barrault, Bougares and Specia (2017). Use it for non-commercial research and education."
)
_MAX_BYTES = 10_000_000  # the largest file has 0.6 MB
_TIMEOUT = 20  # seconds without an answer


def fetch(name: str, say: Callable[[str], None]) -> dict[str, tuple[Path, Path]]:
    """The source and target file for "train", "valid" and "test", downloading what is missing."""
    if name not in DATASETS:
        raise UserError(f"There is no --dataset {name}. Choose from {', '.join(DATASETS)}.")
    folder = cache_folder() / "multi30k"
    source, target = DATASETS[name]
    splits = {
        split: (folder / f"{stem}.{source}.gz", folder / f"{stem}.{target}.gz")
        for split, stem in _SPLITS.items()
    }
    missing = [path for pair in splits.values() for path in pair if not _is_intact(path)]
    if missing:
        folder = writable_cache(folder, say, "MINITRANSFORMER_CACHE")
        say(_CREDIT)
    for done, path in enumerate(missing):
        say(f"Downloading {path.name} to {folder}")
        try:
            data = _download(path.name)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise UserError(_by_hand(missing[done:], error)) from error
        with atomic_write(folder / path.name) as file:
            file.write(data)
    new = {path: folder / path.name for path in missing}
    return {split: (new.get(a, a), new.get(b, b)) for split, (a, b) in splits.items()}


def _is_intact(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == _SHA256[path.name]
    except OSError:
        return False


def _download(filename: str) -> bytes:
    with urllib.request.urlopen(f"{_ADDRESS}/{filename}", timeout=_TIMEOUT) as response:
        data: bytes = response.read(_MAX_BYTES)
    if hashlib.sha256(data).hexdigest() != _SHA256[filename]:
        raise ValueError("what arrived has the wrong checksum, and may be a login or error page")
    return data


def _by_hand(missing: list[Path], error: Exception) -> str:
    lines = [
        f"Cannot download {missing[0].name}: {getattr(error, 'reason', error)}.",
        f"To supply the files by hand, save these in {missing[0].parent}, still compressed:",
    ]
    for path in missing:
        damaged = " (the copy there has the wrong checksum)" if path.exists() else ""
        lines.append(f"  {_ADDRESS}/{path.name}{damaged}")
    return "\n".join([*lines, "`minitransformer demo` needs no download."])
