"""Safetensors files with a checksum. Reading one runs no code from it."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from minitransformer.errors import Diverged, UserError
from minitransformer.files import atomic_write

__all__ = ["Weights", "checksum", "read_notes", "read_tensors", "write_tensors"]

Weights = dict[str, np.ndarray]
_KEY = "minitransformer"  # one key: safetensors writes several in no fixed order
_DAMAGE = (OSError, ValueError, TypeError, RecursionError, safetensors.SafetensorError)


def write_tensors(path: Path, tensors: Weights, notes: dict[str, Any]) -> None:
    if name := _not_finite(tensors):
        raise Diverged(
            f"Training diverged: {name} is no longer finite, so {path.name} was not written. "
            "Any earlier checkpoints are intact. Try a lower --lr or --weight-decay."
        )
    metadata = {_KEY: json.dumps(notes | {"crc32": checksum(tensors, notes)})}
    with atomic_write(path, ours=True) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def read_notes(path: Path) -> dict[str, Any]:
    """The notes alone, unverified. They are empty if another program wrote the file."""
    try:
        with open(path, "rb") as file:  # a length, then that much JSON
            size = int.from_bytes(file.read(8), "little")
            header = dict(json.loads(file.read(min(size, path.stat().st_size))))
        return dict(json.loads(dict(header.get("__metadata__") or {}).get(_KEY, "{}")))
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def read_tensors(path: Path) -> tuple[Weights, dict[str, Any]]:
    notes = read_notes(path)
    try:
        tensors = safetensors.numpy.load(path.read_bytes())
    except (*_DAMAGE, KeyError) as error:
        raise _damaged(path, error) from error
    if notes and notes.pop("crc32", None) != checksum(tensors, notes):
        raise UserError(f"{path} is damaged: its checksum does not match.")
    if name := _not_finite(tensors):
        raise UserError(f"{path} is damaged: {name} is not finite.")
    return tensors, notes


def _damaged(path: Path, error: Exception) -> UserError:
    if isinstance(error, OSError):
        return UserError(f"Cannot read {path}: {error.strerror}.")
    return UserError(f"{path} is damaged: it is cut short, or not a safetensors file.")


def _not_finite(tensors: Weights) -> str | None:
    """The first tensor with a NaN or +inf. A model may keep a mask of -inf on purpose."""
    return next((name for name, x in tensors.items() if not (x < np.inf).all()), None)


def checksum(tensors: Weights, notes: dict[str, Any]) -> int:
    crc = zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(np.ascontiguousarray(tensors[name]).data, zlib.crc32(name.encode(), crc))
    return crc
