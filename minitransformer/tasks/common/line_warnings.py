"""Warnings about the lines of an input: one for each cause, however many lines share it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from minitransformer.data.text import clean, is_blank
from minitransformer.tasks.common.preparation import shorten

__all__ = ["LineWarnings", "spelled_out"]

_MOST_LINES, _MOST_CHARACTERS = 5, 10  # that a warning lists


@dataclass
class _Cause:
    advice: str
    example: str  # the first line
    numbers: list[int] = field(default_factory=list)  # of the first few
    characters: dict[str, None] = field(default_factory=dict)  # an ordered set
    count: int = 0
    reported: int = 0


class LineWarnings:
    """The input may come in chunks. A cause is reported after the first chunk that shows it,
    and by `sum_up` if later ones did too. With `each_chunk`, for a person typing, it always is.
    """

    def __init__(
        self, say: Callable[[str], None], unit: str = "line", each_chunk: bool = False
    ) -> None:
        self._say, self._unit, self._each_chunk = say, unit, each_chunk
        self._causes: dict[str, _Cause] = {}
        self._before = 0  # lines in earlier chunks

    def add(
        self,
        what: str,
        advice: str,
        chunk: Sequence[str],
        places: Iterable[int],
        characters: Iterable[str] = (),
    ) -> None:
        """Note that `what` is true of the lines at these indices of the current chunk."""
        if found := sorted(set(places)):
            example = shorten(clean(chunk[found[0]][:200]), 50)
            cause = self._causes.setdefault(what, _Cause(advice, example))
            numbers = [self._before + place + 1 for place in found[:_MOST_LINES]]
            cause.numbers = (cause.numbers + numbers)[:_MOST_LINES]
            cause.characters |= dict.fromkeys(characters)
            cause.count += len(found)

    def end_chunk(self, lines: int) -> None:
        self._before += lines
        for what, cause in self._causes.items():
            if not cause.reported:
                self._report(f"Warning: {what}", cause, f"\n  {cause.advice}")
        if self._each_chunk:
            self._causes = {}

    def sum_up(self) -> None:
        for what, cause in self._causes.items():
            if cause.count > cause.reported:
                self._report(f"Warning, for the whole input: {what}", cause)

    def _report(self, heading: str, cause: _Cause, ending: str = "") -> None:
        characters = f" {spelled_out(list(cause.characters))}" if cause.characters else ""
        where = f"{self._unit}{'s' * (cause.count > 1)} {', '.join(map(str, cause.numbers))}"
        if more := cause.count - len(cause.numbers):
            where += f" and {more:,} more"
        self._say(f'{heading}{characters} ({where}: "{cause.example}").{ending}')
        cause.reported = cause.count


def spelled_out(characters: list[str]) -> str:
    """The first few, with the code of any that cannot be seen."""
    shown = [f"U+{ord(c):04X}" if is_blank(c) else c for c in characters[:_MOST_CHARACTERS]]
    return " ".join(shown + ["..."] * (len(characters) > _MOST_CHARACTERS))
