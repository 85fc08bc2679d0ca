"""The files of a published model: in a folder, or fetched by name into Hugging Face's cache."""

import importlib
import json
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from minitransformer.errors import UserError
from minitransformer.files import is_hub_name, writable_cache
from minitransformer.pretrained.terms import Settings
from minitransformer.progress import Progress

__all__ = ["ADAPTER", "Source", "is_published", "needed"]

_Name = str | os.PathLike[str]
ADAPTER, _WEIGHTS = "adapter_config.json", "model.safetensors"


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'Published models need {module}. In your clone, run: pip install ".[pretrained]"'
        ) from error


def is_published(name: _Name) -> bool:
    """As opposed to one of our runs, or to nothing at all."""
    folder = Path(os.path.expanduser(name))
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return "model_type" in json.loads((folder / "config.json").read_bytes())
    return is_hub_name(name) or os.path.isfile(folder / ADAPTER)


class Source:
    def __init__(self, name: _Name) -> None:
        self._folder = None if is_hub_name(name) else Path(os.path.expanduser(name))
        self.name = os.fspath(name) if self._folder else Path(name).as_posix()
        if self._folder and not self._folder.is_dir():
            raise UserError(f"{self.name} is neither a folder nor a name like OWNER/MODEL.")
        self.files: dict[str, bytes] = {}  # the small ones that have been read
        self._opened: list[Settings] = []
        self._unreachable: list[str] = []  # optional files that the hub could not be asked for
        self._commit: str | None = None
        if not self._folder:  # the cache keeps a file in snapshots/COMMIT/
            self._commit = self.path("config.json").parent.name

    @property
    def title(self) -> str:
        """Its name, without any path of this machine."""
        return self._folder.resolve().name if self._folder else self.name

    def has(self, file: str) -> bool:
        return self._find(file, optional=True) is not None

    def settings(self, file: str, optional: bool = False) -> Settings:
        return self.watched(self.json(file) if not optional or self.has(file) else {}, file)

    def watched(self, table: dict[str, Any], where: str) -> Settings:
        """Settings whose unused fields `warn` will name."""
        self._opened.append(Settings(table, where))
        return self._opened[-1]

    def warn(self) -> None:
        if unused := [field for settings in self._opened for field in settings.unused()]:
            Progress().say(
                f"Warning: {self.name} has settings that we do not follow, so its results may not "
                f"be as its authors meant: {'; '.join(unused[:20])}."
            )
        if self._unreachable:
            Progress().say(
                f"Warning: Hugging Face could not be asked for {', '.join(self._unreachable)} of "
                f"{self.name}, so any settings there are not followed. Use it once while online."
            )

    def path(self, file: str) -> Path:
        if found := self._find(file):
            return found
        raise UserError(f"{self.name} has no {file}.")

    def read(self, file: str) -> bytes:
        try:
            self.files[file] = self.path(file).read_bytes()
        except OSError as error:
            raise UserError(f"{self.name}: cannot read {file}: {error.strerror}.") from error
        return self.files[file]

    def json(self, file: str) -> dict[str, Any]:
        text = self.read(file)
        try:
            table = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.name}: {file} is damaged: {error}.") from error
        if not isinstance(table, dict):
            raise UserError(f"{self.name}: {file} is damaged: it is not a JSON object.")
        return table

    def tensors(self) -> dict[str, np.ndarray]:
        """As they are stored, which may be in 16 bits."""
        needed("ml_dtypes")  # teaches NumPy bfloat16
        tensors: dict[str, np.ndarray] = {}
        for path in self._weight_files():
            try:
                with safe_open(path, "np") as opened:
                    names = opened.keys()
                    shard = {name: opened.get_tensor(name) for name in names}
            except (SafetensorError, OSError, TypeError, AttributeError) as error:
                raise UserError(f"{self.name}: cannot read {path.name}: {error}.") from error
            for name in sorted(shard.keys() & tensors.keys()):
                if not np.array_equal(shard[name], tensors[name]):
                    raise UserError(f"{path.name} and another shard disagree about {name}.")
            tensors |= shard
        return tensors

    def _weight_files(self) -> list[Path]:
        index = f"{_WEIGHTS}.index.json"
        if whole := self._find(_WEIGHTS):
            return [whole]
        if not self._find(index):
            raise UserError(
                f"{self.name} has no {_WEIGHTS}. We read no other format: pickles can run code. "
                "To convert one, load it in transformers and call save_pretrained, for the model "
                "and its tokenizer."
            )
        self._note_absent(_WEIGHTS)
        shards = self.json(index).get("weight_map")
        files = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
        if not files or not all(re.fullmatch(r"[\w.-]+\.safetensors", file) for file in files):
            raise UserError(f"{self.name}: {index} is damaged: it does not list the weight files.")
        return [self.path(file) for file in files]

    def _find(self, file: str, optional: bool = False) -> Path | None:
        if self._folder:
            path = self._folder / file
            return path if os.path.lexists(path) else None  # a broken link is not "no settings"
        hub, errors = needed("huggingface_hub"), needed("huggingface_hub.errors")
        which = {"repo_id": self.name, "filename": file, "revision": self._commit}
        try:
            cached = hub.try_to_load_from_cache(**which)  # so a second use needs no network
            if cached is not None or os.path.exists(self._absent / file):
                return Path(cached) if isinstance(cached, str) else None
            if optional and self._unreachable:
                raise ConnectionError
            if optional:  # with no network this fails at once, where a download would keep trying
                hub.get_hf_file_metadata(hub.hf_hub_url(**which))
            if file.endswith(".safetensors"):
                Progress().say(f"Fetching {file} of {self.name} from Hugging Face.")
            return Path(hub.hf_hub_download(**which, cache_dir=self._downloads))
        except Exception as error:  # the client passes on its HTTP library's own errors
            if isinstance(error, errors.RevisionNotFoundError):
                folder = _cache("HF_HUB_CACHE") / f"models--{self.name.replace('/', '--')}"
                raise UserError(
                    f"{self.name} no longer has the commit that is partly cached. Delete {folder}."
                ) from error
            missing = 404 in (_status(error), _status(error.__cause__))
            if missing and self._commit and not isinstance(error, errors.RepositoryNotFoundError):
                if optional:
                    self._note_absent(file)
            elif optional:
                self._unreachable.append(file)
            else:
                reason = str(error).strip().partition("\n")[0] or type(error).__name__
                raise UserError(
                    f"There is no folder {self.name}, and its {file} could not be fetched from "
                    f"Hugging Face. Check the name and the network. {reason}"
                ) from error
            return None

    @cached_property
    def _downloads(self) -> Path:
        return writable_cache(_cache("HF_HUB_CACHE"), Progress().say, "HF_HOME")

    @property
    def _absent(self) -> Path:
        return _cache("HF_ASSETS_CACHE") / "minitransformer/absent" / self.name / str(self._commit)

    def _note_absent(self, file: str) -> None:
        """The client remembers what a commit lacks, but not if the server is a plain mirror."""
        if self._commit:
            with suppress(OSError):
                (self._absent / file).mkdir(parents=True)


def _cache(name: str) -> Path:
    return Path(getattr(needed("huggingface_hub.constants"), name))


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
