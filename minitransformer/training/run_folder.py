"""The files of a run, and the lock that keeps two trainers out of one folder."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from minitransformer.errors import UserError
from minitransformer.files import PARTIAL, atomic_write
from minitransformer.training.tensor_files import Weights, read_notes, read_tensors, write_tensors

__all__ = ["FORMAT", "RunFolder"]

FORMAT = 1
_LOCK = ".lock"
_SCRATCH = _LOCK, "tokens.bin", "tokens.json"  # written before the run has begun
_LEFTOVER = re.compile(
    rf".*\.(bin|json|jsonl|model|safetensors)\.\d+\{PARTIAL}"
)  # of a killed save


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.config_path = self.path / "config.json"
        self.model_path = self.path / "model.safetensors"
        self.tokenizer_path = self.path / "tokenizer.model"
        self.metrics_path = self.path / "metrics.jsonl"
        self._result_path = self.path / "result.json"

    @contextmanager
    def locked(self, resume: bool) -> Iterator[None]:
        """Claim the folder for training. The system drops the lock however the process ends."""
        self._check_free(resume)  # before anything is put into a folder that is not ours
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another process is training into {self.path}.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            self._check_free(resume)
            for path in [*self.path.glob("*"), *self.path.glob("checkpoints/*")]:
                if _LEFTOVER.fullmatch(path.name):
                    path.unlink()
            yield
        finally:
            lock.release()
            if not self.config_path.exists():  # refused before it began: leave no trace
                with suppress(OSError):
                    for name in _SCRATCH:
                        (self.path / name).unlink(missing_ok=True)
                    for folder in made:
                        folder.rmdir()

    def _check_free(self, resume: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. --out names a folder.")
        if self.config_path.exists():
            if not resume:
                raise UserError(
                    f"{self.path} already holds a run. Continue it with --resume, "
                    "or choose another --out."
                )
            self.read_config()
            if self.model_path.exists() and not self.numbered("step"):
                raise UserError(
                    f"{self.path} has a model but no checkpoint to resume from. To train it "
                    "further, name it in --init-from and choose another --out."
                )
        elif any(map(self._is_foreign, self.path.glob("*"))):
            raise UserError(f"{self.path} is not empty and holds no run. Choose another --out.")

    def _is_foreign(self, path: Path) -> bool:
        ours = path.name in _SCRATCH and (self.path / _LOCK).exists()
        return not ours and not _LEFTOVER.fullmatch(path.name)

    def files(self) -> list[Path]:
        """The run's own files and its data, as opposed to whatever else lies beside them."""
        own = self.config_path, self.tokenizer_path, self.metrics_path, self._result_path
        settings = self.read_config()["settings"]
        data = [
            Path(name) for key in ("train", "valid", "extra") for name in settings.get(key) or ()
        ]
        inside = [file for path in data for file in path.rglob("*")]  # a treebank may be a folder
        return [path for path in (*own, *data, *inside) if path.is_file()]

    def numbered(self, kind: str) -> dict[int, Path]:
        """The files checkpoints/KIND-STEP.safetensors, by step."""
        paths = self.path.glob("checkpoints/*")
        matches = {p: re.fullmatch(rf"{kind}-(\d+)\.safetensors", p.name) for p in paths}
        return {int(match[1]): path for path, match in matches.items() if match}

    def write_config(self, record: dict[str, Any]) -> None:
        _write_json(self.config_path, {"format": FORMAT, **record})

    def read_config(self) -> dict[str, Any]:
        if not self.config_path.is_file():
            why = "it has no config.json" if self.path.is_dir() else "there is no such folder"
            raise UserError(f"{self.path} is not a run: {why}.")
        try:
            record = json.loads(self._read(self.config_path))
        except json.JSONDecodeError as error:
            raise UserError(f"{self.config_path} is damaged: {error}.") from error
        except UnicodeError as error:
            raise UserError(f"{self.config_path} is damaged: it is not text.") from error
        if isinstance(record, dict) and "model_type" in record:
            raise UserError(
                f"{self.path} holds a published model, and this needs one of your runs."
            )
        version = record.get("format") if isinstance(record, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise UserError(
                f"{self.path} has format {version}, but this minitransformer reads up to "
                f"{FORMAT}. Upgrade it."
            )
        if version != FORMAT or not isinstance(record.get("settings"), dict):
            raise UserError(f"{self.config_path} is damaged, or is not minitransformer's.")
        return record

    def read_fingerprints(self) -> dict[str, str]:
        """Of the training and validation pairs."""
        data = self.read_config().get("data")
        if not isinstance(data, dict) or {type(data.get(k)) for k in ("train", "valid")} != {str}:
            raise UserError(f"{self.config_path} is damaged: data lacks its two checksums.")
        return data

    def write_tokenizer(self, proto: bytes) -> None:
        with atomic_write(self.tokenizer_path) as file:
            file.write(proto)
        (self.path / "checkpoints").mkdir(exist_ok=True)

    def read_tokenizer(self) -> bytes:
        return self._read(self.tokenizer_path)

    @cached_property
    def _tokenizer_hash(self) -> str:
        return hashlib.sha256(self.read_tokenizer()).hexdigest()

    def write_tensors(self, path: Path, tensors: Weights, **notes: Any) -> None:
        """Weights mean nothing without their vocabulary, so each file names its tokenizer."""
        write_tensors(path, tensors, {"tokenizer": self._tokenizer_hash, **notes})

    def read_tensors(self, path: Path) -> tuple[Weights, dict[str, Any]]:
        tensors, notes = read_tensors(path)
        if notes and notes.get("tokenizer") != self._tokenizer_hash:
            raise UserError(f"{path} was not trained with {self.tokenizer_path}.")
        return tensors, notes

    def offer_model(self, weights: Weights, score: list[float] | None) -> bool:
        """Make these the run's model, unless it has a better one, as an extended run may."""
        with suppress(UserError):  # there is none yet, or it is damaged
            held = read_notes(self.model_path).get("score")
            if held and (score is None or held[0] > score[0]):
                self.read_model()
                return False
        self.write_tensors(self.model_path, weights, score=score)
        return True

    def read_model(self) -> Weights:
        if not self.model_path.exists():
            raise UserError(
                f"{self.path} has no model.safetensors yet. It is written with the first "
                "checkpoint; if training has stopped, continue it with train --resume."
            )
        return self.read_tensors(self.model_path)[0]

    def write_result(self, result: dict[str, Any] | None) -> None:
        """result.json exists only while the run is finished."""
        if result is None:
            self._result_path.unlink(missing_ok=True)
        else:
            _write_json(self._result_path, result)

    def read_result(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):  # without it, the ending is done again
            if self.model_path.exists():
                return dict(json.loads(self._result_path.read_bytes()))
        return {}

    def _read(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _write_json(path: Path, value: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
