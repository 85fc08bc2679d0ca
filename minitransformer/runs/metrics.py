"""metrics.jsonl: one JSON object a line, and at most one line for any step."""

import json
import math
import os
from pathlib import Path
from typing import Any

from minitransformer.errors import UserError
from minitransformer.files import atomic_write

__all__ = ["Metrics"]


class Metrics:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._last: dict[str, Any] = {}

    def read(self) -> list[dict[str, Any]]:
        """Every whole row, less what is no number. A kill can leave half of the last one."""
        rows = []
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else []:
            try:
                row = {key: x for key, x in json.loads(line).items() if _is_figure(x)}
            except (ValueError, AttributeError, RecursionError):
                continue
            if isinstance(row.get("step"), int):
                rows.append(row)
        return rows

    def rewind(self, step: int) -> None:
        """Forget the rows after a checkpoint's step: they are about to happen again."""
        self._rewrite([row for row in self.read() if row["step"] <= step] if step else [])

    def row(self, step: int) -> dict[str, Any]:
        """What has been logged for the present step."""
        return self._last if self._last.get("step") == step else {}

    def add(self, step: int, /, **figures: float) -> None:
        if self._last.get("step") == step:
            self._rewrite([*self.read()[:-1], self._last | figures])
            return
        self._last = {"step": step, **figures}
        self._append(_line(self._last))

    def sync(self) -> None:
        """Called before a checkpoint, so that after a power cut the rows reach at least as far."""
        self._append(b"", sync=True)

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        with atomic_write(self.path, ours=True) as file:
            file.writelines(map(_line, rows))
        self._last = rows[-1] if rows else {}

    def _append(self, line: bytes, sync: bool = False) -> None:
        try:
            with open(self.path, "ab") as file:
                file.write(line)
                if sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror or error}.") from error


def _is_figure(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300  # which NaN fails too


def _line(row: dict[str, Any]) -> bytes:
    numbers = {key: x for key, x in row.items() if math.isfinite(x)}  # JSON has no NaN
    return json.dumps(numbers).encode() + b"\n"
