"""The `state` dicts of the user's optimiser, schedule and callbacks, as a checkpoint holds them.

An array is stored as the tensor OWNER/KEY. Any other value is stored as JSON, in the notes.
"""

import json
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from minitransformer import backend
from minitransformer.errors import UserError
from minitransformer.runs.tensor_files import Weights

__all__ = ["check_state", "pack_state", "unpack_state"]


def check_state(state: Mapping[Any, Any], owner: str) -> None:
    """Refuse what would not come back from a checkpoint as it is now."""
    for key, value in state.items():
        if not isinstance(key, str) or not (_is_array(value) or _is_json(value)):
            raise UserError(
                f"A checkpoint cannot hold state[{key!r}] of {owner}: {reprlib.repr(value)}. Keys "
                "must be strings. A value is an array, a number, a string, or a list or dict of "
                "Python's own numbers and strings."
            )


def pack_state(
    state: Mapping[str, Any], owner: str, tensors: Weights, device: str = "cpu"
) -> dict[str, Any]:
    """Add the arrays to `tensors`, and return the note. Arrays on `device` follow the model."""
    check_state(state, owner)
    note = {}
    for key, value in state.items():
        if _is_array(value):
            tensors[f"{owner}/{key}"] = np.asarray(backend.to_host(value), order="C")
            place = "model" if backend.device_of(value) == device else "host"
            note[key] = {"array": "scalar" if isinstance(value, np.generic) else place}
        else:
            note[key] = {"value": value}
    return note


def unpack_state(
    note: Mapping[str, Any], owner: str, tensors: Weights, device: str = "cpu"
) -> dict[str, Any]:
    """The reverse of `pack_state`. It takes its arrays out of `tensors`."""
    state = {}
    for key, entry in note.items():
        if "value" in entry:
            state[key] = entry["value"]
            continue
        array, place = tensors.pop(f"{owner}/{key}").copy(), entry["array"]
        array = backend.to_device(array, device) if place == "model" else array
        state[key] = array[()] if place == "scalar" else array
    return state


def _is_array(value: Any) -> bool:
    is_array = backend.is_array(value) or isinstance(value, np.generic)
    return is_array and value.dtype.kind in "fiub" and value.dtype.itemsize <= 8


def _is_json(value: Any) -> bool:
    """A tuple is not, since it would come back as a list."""
    with suppress(TypeError, ValueError, RecursionError):
        return repr(json.loads(json.dumps(value))) == repr(value)
    return False
