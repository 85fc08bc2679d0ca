"""Noticing that the user's code changes something which no checkpoint holds."""

import zlib
from collections.abc import Callable
from typing import Any

from minitransformer import backend
from minitransformer.optim import Optimizer
from minitransformer.progress import Progress

__all__ = ["Unsaved"]

_SAVED = {"weights", "grads", "steps", "update_count", "missed", "states"}  # of an `Optimizer`


class Unsaved:
    """Compares their attributes at the first checkpoint with those at the start."""

    def __init__(self, optimizer: Optimizer, schedule: Callable[..., Any] | None) -> None:
        self._owners = {
            "optimiser": (optimizer, {*_SAVED, *optimizer.flat_state()}),
            "schedule": (getattr(schedule, "__self__", schedule), {"state"}),  # a method's object
        }
        self._before: dict[str, Any] | None = self._attributes()
        self._warned_of_model = False

    def warn_of_attributes(self, changed: list[str]) -> None:
        """Of the model, which a callback has changed. Even a quiet run must hear of this."""
        if changed and not self._warned_of_model:
            self._warned_of_model = True
            Progress().say(
                f"Warning: a callback changed model.{changed[0]}, which the run does not save. A "
                "loaded or resumed model will have its first value. Keep it in an mt.Tensor."
            )

    def warn_once(self, say: Callable[[str], None]) -> None:
        before, self._before = self._before, None
        if before is None:
            return
        if changed := [name for name, x in self._attributes().items() if before.get(name) != x]:
            say(
                f"Warning: checkpoints do not hold {', '.join(changed)}, so a resumed run may "
                "differ from an unbroken one. Keep what changes in `state`."
            )

    def _attributes(self) -> dict[str, Any]:
        return {
            f"the {role}'s {name}": _summary(value)
            for role, (owner, saved) in self._owners.items()
            for name, value in getattr(owner, "__dict__", {}).items()
            if name not in saved
        }


def _summary(value: Any) -> Any:
    """Enough to tell that it has changed. A container is known by its length alone."""
    if backend.is_array(value):
        return zlib.crc32(backend.to_host(value).tobytes())
    return len(value) if isinstance(value, dict | list | set) else repr(value)
