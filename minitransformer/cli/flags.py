"""The flags that several commands share."""

from dataclasses import Field, dataclass, field, fields, make_dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from minitransformer.config import PRESETS, Config, flag

__all__ = ["MAIN", "STOCK_MODEL", "ModelFlags", "ModelName", "Text", "settings_flags"]

_GROUPS = {
    name: Group(name, sort_key=place)
    for place, name in enumerate(
        ("Main", "Data", "Model", "Model, after the paper", "Learning", "Budget and run")
    )
}
MAIN = Parameter(group=_GROUPS["Main"])
Text = Annotated[str, Parameter(allow_leading_hyphen=True)]

_MODEL = "One of our models by name, or your own as FILE.py:NAME or MODULE:NAME."
_SET = "KEY=VALUE: a keyword for --model's constructor. Repeat the flag to give more."
ModelName = Annotated[str | None, MAIN, Parameter(help=_MODEL)]  # for a command that trains


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """--model and --set, for a command that has no flag for each setting."""

    model: Annotated[str | None, Parameter(help=_MODEL)] = None
    set: Annotated[tuple[str, ...] | None, Parameter(help=_SET)] = None


STOCK_MODEL = ModelFlags()


def settings_flags(
    without: tuple[str, ...] = (),
    defaults: dict[str, Any] | None = None,
    helps: dict[str, str] | None = None,
) -> Any:
    """A dataclass with a flag for each setting of `Config`. `defaults` only change the help."""

    def as_flag(setting: Field[Any]) -> tuple[str, Any, Any]:
        """Every flag defaults to None, so that only those typed override a preset or file."""
        usual = (PRESETS["tiny"] | (defaults or {})).get(setting.name, setting.default)
        text = ({"set": _SET} | (helps or {})).get(setting.name, setting.metadata["help"])
        is_list = setting.type == tuple[str, ...] | None and setting.name != "set"
        parameter = Parameter(
            help=text + ("" if usual is None else f" [tiny: {usual}]"),
            group=_GROUPS["Main" if setting.name == "set" else setting.metadata["group"]],
            show_default=False,
            consume_multiple=is_list or None,
            negative=flag(f"no_{setting.name}") if setting.type in (bool, bool | None) else (),
        )
        kind: Any = setting.type
        return setting.name, Annotated[kind | None, parameter], field(default=None)

    flags = make_dataclass("Flags", [as_flag(s) for s in fields(Config) if s.name not in without])
    flags.__module__ = __name__  # Python 3.11 says "types", which cyclopts takes for a built-in
    return flags
