"""What to vary: the rows of the paper's Table 3, scaled to a base setting, or the user's own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from minitransformer.config import Config, flag
from minitransformer.errors import UserError
from minitransformer.runs.settings import check_names, code_beside, read_toml
from minitransformer.tasks.ablation.code import CODE, Code, find_code
from minitransformer.tasks.ablation.record import NAME, Changes, varied
from minitransformer.user_code import write_keywords

__all__ = ["PAPER", "Variations", "from_table_3", "own_variations", "read_variations"]

Variations = str | os.PathLike[str] | Mapping[str, Mapping[str, Any]]  # a file, or what it holds


class PaperRow(NamedTuple):
    """English to German on newstest2013, as the paper reports it."""

    setting: str
    value: Any
    perplexity: float
    bleu: float
    millions: int  # of parameters


_PAPER_BASE = {"heads": 8, "d_k": 64, "layers": 6, "d_model": 512, "d_ff": 2048}
PAPER = {
    "base": PaperRow("", "", 4.92, 25.8, 65),
    "A1": PaperRow("heads", 1, 5.29, 24.9, 65),
    "A2": PaperRow("heads", 4, 5.00, 25.5, 65),
    "A3": PaperRow("heads", 16, 4.91, 25.8, 65),
    "A4": PaperRow("heads", 32, 5.01, 25.4, 65),
    "B1": PaperRow("d_k", 16, 5.16, 25.1, 58),
    "B2": PaperRow("d_k", 32, 5.01, 25.4, 60),
    "C1": PaperRow("layers", 2, 6.11, 23.7, 36),
    "C2": PaperRow("layers", 4, 5.19, 25.3, 50),
    "C3": PaperRow("layers", 8, 4.88, 25.5, 80),
    "C4": PaperRow("d_model", 256, 5.75, 24.5, 28),
    "C5": PaperRow("d_model", 1024, 4.66, 26.0, 168),
    "C6": PaperRow("d_ff", 1024, 5.12, 25.4, 53),
    "C7": PaperRow("d_ff", 4096, 4.75, 26.2, 90),
    "D1": PaperRow("dropout", 0.0, 5.77, 24.6, 65),
    "D2": PaperRow("dropout", 0.2, 4.95, 25.5, 65),
    "D3": PaperRow("label_smoothing", 0.0, 4.67, 25.3, 65),
    "D4": PaperRow("label_smoothing", 0.2, 5.47, 25.7, 65),
    "E1": PaperRow("positions", "learned", 4.92, 25.7, 65),
}
_SHARED = {s.name for s in fields(Config) if s.metadata.get("free")} | {"seed", "init_from"}


def from_table_3(
    base: Config, rows: Sequence[str], earlier: dict[str, Changes] | None = None
) -> tuple[dict[str, Changes], list[str]]:
    """Each row named (A is A1 to A4), and the names of those that this base has no room for."""
    for row in rows:
        if not any(row.upper() in (name, name[0]) for name in PAPER if name != "base"):
            raise UserError(
                f"--rows takes A to E, or any of {' '.join(list(PAPER)[1:])}; not {row}."
            )
    wanted, impossible = {row.upper() for row in rows}, []
    found: dict[str, Changes] = {}
    for name in (name for name in PAPER if wanted & {name, name[0]}):
        changes = _scaled(base, *PAPER[name][:2])
        try:
            different = replace(base, **changes) != base
        except UserError:
            different = False
        if different and all(
            other == name or changes != seen for other, seen in ((earlier or {}) | found).items()
        ):
            found[name] = changes
        else:
            impossible.append(name)
    return found, impossible


def _scaled(base: Config, setting: str, value: Any) -> Changes:
    """Change `base` by the same factor as the paper changed its own."""
    if setting == "positions":
        return {setting: value}
    if setting not in _PAPER_BASE:  # dropout and smoothing, both 0.1 in the paper
        return {setting: round(getattr(base, setting) * value / 0.1, 6)}
    own = getattr(base, setting) or base.d_model // base.heads
    new = 1 if value == 1 else max(round(own * value / _PAPER_BASE[setting]), 1)
    changes = {setting: new}
    if setting == "layers" and base.decoder_layers:
        changes["decoder_layers"] = max(
            round(base.decoder_layers * value / _PAPER_BASE[setting]), 1
        )
    for size in ("d_k", "d_v"):  # left unset, these follow d_model / heads by themselves
        if getattr(base, size) and setting in ("heads", "d_model"):
            factor = own / new if setting == "heads" else new / own
            changes[size] = max(round(getattr(base, size) * factor), 1)
    return changes


def own_variations(base: Config, given: Variations) -> tuple[dict[str, Changes], dict[str, Code]]:
    """The user's variations, as the record keeps them, and the code that each one names."""
    where, tables = _tables(given)
    found: dict[str, Changes] = {}
    codes: dict[str, Code] = {}
    for name, table in tables.items():
        if not isinstance(table, Mapping) or not table:
            form = "in a dict" if isinstance(given, Mapping) else "under a [name] line"
            raise UserError(f"{where}: put each variation's settings {form}: {name!r}.")
        taken = {other.casefold() for other in (*PAPER, *found)}
        if not (isinstance(name, str) and NAME.fullmatch(name)) or name.casefold() in taken:
            raise UserError(
                f"{where}: rename [{name}]. A name has up to 40 letters, digits, - and _, and must "
                "differ from the others, from base and from A1 to E1."
            )
        try:
            found[name], codes[name] = _variation(base, table)
        except UserError as error:
            raise UserError(f"{where}, [{name}]: {error}") from error
    if not found:
        raise UserError(f"{where} lists no variations.")
    return found, codes


def read_variations(file: str | os.PathLike[str]) -> dict[str, Any]:
    """TOML, with a [name] and its settings for each variation. Code is found beside the file."""
    path = Path(os.path.expanduser(file))
    tables = read_toml(path)
    for table in (table for table in tables.values() if isinstance(table, dict)):
        for key in table.keys() & set(CODE):
            table[key] = code_beside(table[key], path)
    return tables


def _tables(given: Variations) -> tuple[str, Mapping[str, Any]]:
    if isinstance(given, Mapping):
        return "variations=", given
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"variations= takes a file or a dict, not a {type(given).__name__}.")
    return os.path.expanduser(given), read_variations(given)


def _variation(base: Config, table: Mapping[str, Any]) -> tuple[Changes, Code]:
    changes = {str(key).replace("-", "_"): value for key, value in table.items()}
    if len(changes) < len(table):
        raise UserError("it gives one setting twice, with - and with _.")
    check_names(changes, "", "model")
    if shared := sorted(changes.keys() & _SHARED):
        raise UserError(f"{flag(shared[0])} is the same for every variation.")
    if unnamed := [key for key in CODE if key in changes and changes[key] is None]:
        raise UserError(f"{unnamed[0]} cannot be None. Leave it out to use the base's.")
    names, code = find_code(changes)
    config = varied(base, changes | names)
    changes = {key: getattr(config, key, None) for key in changes} | names  # as plain values
    if "set" in changes:
        changes["set"] = write_keywords(table["set"]) or ()
    # Lists, not tuples, so that they equal those that are read back from JSON.
    return {key: list(x) if isinstance(x, tuple) else x for key, x in changes.items()}, code
