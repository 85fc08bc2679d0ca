"""Noticing that an optimiser or a schedule remembers something which no checkpoint holds."""

import zlib
from collections.abc import Callable
from typing import Any

from minitransformer import backend
from minitransformer.optim import Optimizer

__all__ = ["Unsaved"]

_SAVED = {"weights", "grads", "steps", "t", "missed", "states"}  # of an `Optimizer`


class Unsaved:
    """Compares their attributes at the first checkpoint with those at the start."""

    def __init__(self, optimizer: Optimizer, schedule: Callable[..., Any] | None) -> None:
        self._owners = {
            "optimiser": (optimizer, {*_SAVED, *optimizer.flat_state()}),
            "schedule": (getattr(schedule, "__self__", schedule), {"state"}),  # a method's object
        }
        self._before: dict[str, Any] | None = self._attributes()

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
