"""What the readers of all formats share: the user's flags, and the account of what was decided."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from minitransformer.data.text import is_blank
from minitransformer.errors import UserError

__all__ = ["SAMPLE", "Lines", "Pair", "Reading"]

_T = TypeVar("_T")
Pair = tuple[str, str]
SAMPLE = 1_000  # rows at the top of a file, from which its columns are chosen


@dataclass
class Reading:
    name: str
    columns: Sequence[str] | None
    header: bool | None
    delimiter: str | None
    skipped: Counter[str]
    notes: list[str]

    def filled(self, rows: Iterable[_T], text: Callable[[_T], str]) -> Iterator[_T]:
        """The rows that are not blank. The others are counted."""
        for row in rows:
            if is_blank(text(row)):
                self.skipped["blank"] += 1
            else:
                yield row

    def note(self, text: str, where: object = "") -> None:
        if (note := self._placed(text, where)) not in self.notes:  # a file may be read twice
            self.notes.append(note)

    def error(self, text: str, where: object = "") -> UserError:
        return UserError(self._placed(text, where))

    def _placed(self, text: str, where: object) -> str:
        return f"{self.name}, {where}: {text}" if where else f"{self.name}: {text}"


@dataclass
class Lines:
    """Line numbers for a message, such as "lines 3, 8, 9, 20, 31 and 12 more"."""

    unit: str = "line"
    count: int = 0
    first: list[object] = field(default_factory=list)

    def add(self, *numbers: object) -> "Lines":
        self.count += len(numbers)
        self.first = [*self.first, *numbers][:5]
        return self

    def __str__(self) -> str:
        more = f" and {self.count - 5:,} more" if self.count > 5 else ""
        return f"{self.unit}{'s' * (self.count > 1)} {', '.join(map(str, self.first))}{more}"
