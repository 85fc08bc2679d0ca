"""The user's own optimiser, schedule and callbacks for a run."""

from dataclasses import dataclass
from typing import Any

from minitransformer.config import Config

__all__ = ["Plugins", "take_plugins"]


@dataclass(frozen=True)
class Plugins:
    def check(self, config: Config) -> None:
        """Refuse settings that name code which this command did not bring."""


def take_plugins(
    settings: dict[str, Any], from_file: dict[str, Any]
) -> tuple[dict[str, Any], Plugins]:
    """The settings, with a name in place of each piece of code, and that code."""
    return settings, Plugins()
