"""Merging a run's settings: preset, then earlier run, then config file, then what was passed."""

import difflib
import os
import re
import tomllib
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from minitransformer.config import (
    ALTERNATIVES,
    KINDS,
    NOT_FOR_TEXT,
    PRESETS,
    Config,
    ModelConfig,
    flag,
)
from minitransformer.data.text import read_lines
from minitransformer.errors import UserError
from minitransformer.files import is_hub_name
from minitransformer.runs.folder import RunFolder
from minitransformer.user_code import write_keywords

__all__ = [
    "check_names",
    "code_beside",
    "describe_changes",
    "first_ranks",
    "named_settings",
    "read_file",
    "read_toml",
    "resolve",
    "stored_config",
]

_FIELDS = {setting.name: setting for setting in fields(Config)}
_SHAPE = [setting.name for setting in fields(ModelConfig) if setting.name != "dropout"]
_MOST_TOML = 500_000  # characters
_DEEP_KEY = re.compile(r"(\.[^.,=\n]+){100}")  # a.b.c...: tomllib needs memory for its square


def resolve(
    given: dict[str, Any],
    preset: str | None,
    config_file: str | os.PathLike[str] | None,
    resumed: RunFolder | None,
    defaults: dict[str, Any] | None = None,
    ranks: int = 1,
    stored: Config | None = None,
    kind: str | None = None,
    published: Config | None = None,
) -> Config:
    """The settings to train with. `resumed` is the run being continued, if there is one.

    `defaults` are a task's changes to the default preset, and `kind` names a language model.
    `stored` stands in for the settings of `resumed`, where there is no such run.
    `published` has the shape and the recipe of the published model that the run descends from.
    """
    given = {name: value for name, value in given.items() if value is not None}
    check_names(given, "")
    from_file = read_file(config_file, *(["kind"] if kind else [])) if config_file else {}
    from_file.pop("kind", None)  # the task has taken it into account
    # The task takes the model from `named_settings`, which cannot read a pipe again.
    if from_file.pop("model", None) and "model" not in named_settings({}, config_file):
        raise UserError(f"--config {config_file} is a pipe, but names a model. Use --model.")
    named = from_file.pop("preset", None)
    preset = named if preset is None else preset
    if preset is not None and preset not in list(PRESETS):
        raise UserError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}.")

    old = stored_config(resumed) if resumed else stored
    layers = [PRESETS["tiny"] | (defaults or {}) if preset in (None, "tiny") else PRESETS[preset]]
    layers.append(dict.fromkeys(NOT_FOR_TEXT) | KINDS[kind] if kind else {})
    if published:  # a preset's rate would undo what it has learned
        layers, preset = [asdict(published)], None
    if old:  # naming a preset again restates its model and recipe, but not its budget
        kept = asdict(old).items()
        layers.append({k: v for k, v in kept if not preset or _FIELDS[k].metadata.get("free")})
    parent = given.get("init_from") or from_file.get("init_from")
    shape = {}
    if isinstance(parent, str | os.PathLike):
        begun = old if old and resumed and resumed.numbered("step") else None
        inherited = begun or _parent_config(RunFolder(parent), published)
        shape = {name: getattr(inherited, name) for name in _SHAPE}
    values: dict[str, Any] = {}
    for layer in (*layers, shape, from_file, given):
        for names in ALTERNATIVES:  # one replaces the rest
            if any(layer.get(name) is not None for name in names):
                values |= dict.fromkeys(names)
        values |= layer
    values["set"] = write_keywords(old.set if old else None, from_file.get("set"), given.get("set"))
    config = _absolute(Config(**values))

    if old and resumed and config.accumulate * ranks == old.accumulate * first_ranks(resumed):
        config = replace(config, accumulate=old.accumulate)  # the same step, shared out anew
    if shape and (changes := describe_changes(Config(**shape), config, _SHAPE)):
        raise UserError(f"--init-from takes the model's shape from {parent}, but {changes}.")
    fixed = [name for name, setting in _FIELDS.items() if not setting.metadata.get("free")]
    if (
        old
        and resumed
        and resumed.numbered("step")
        and (changes := describe_changes(old, config, fixed))
    ):
        raise UserError(
            f"Cannot resume {resumed.path} with other settings: {changes}. Leave them as they "
            "were, or start a new run, with --init-from to keep the weights."
        )
    return config


def _parent_config(parent: RunFolder, published: Config | None) -> Config:
    if not published and not parent.path.exists():
        raise UserError(
            f"--init-from takes one of your runs, but there is no folder {parent.path}. A "
            "published model is named with its owner, as in google-t5/t5-small."
        )
    try:
        return stored_config(parent)
    except UserError:
        if published:  # the parent is that model itself
            return published
        raise


def named_settings(
    given: dict[str, Any], config_file: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """The settings that the user chose just now, as opposed to defaults and stored ones."""
    again = config_file and os.path.isfile(os.path.expanduser(config_file))  # not a pipe
    from_file = read_file(config_file, "kind") if config_file and again else {}
    return from_file | {name: value for name, value in given.items() if value is not None}


def first_ranks(folder: RunFolder) -> int:
    """The MPI ranks that a run began with. Its steps keep that size, whoever resumes it."""
    ranks = folder.read_config().get("ranks", 1)
    if type(ranks) is not int or ranks < 1:
        raise folder.damaged_config("ranks must be a whole number above 0.")
    return ranks


def stored_config(folder: RunFolder) -> Config:
    settings = folder.read_config()["settings"]
    try:
        check_names(settings, "")
        return Config(**settings)
    except UserError as error:
        raise folder.damaged_config(str(error)) from error


def describe_changes(old: Config, new: Config, names: list[str]) -> str:
    pairs = {name: (getattr(old, name), getattr(new, name)) for name in names}
    if "decoder_layers" in pairs and old.decoder_layers != new.decoder_layers:
        pairs["decoder_layers"] = old.decoder_depth, new.decoder_depth  # unset means `layers`
    if "set" in pairs:
        pairs["set"] = " ".join(old.set or ["empty"]), " ".join(new.set or ["empty"])
    return "; ".join(f"{flag(n)} was {a} and is now {b}" for n, (a, b) in pairs.items() if a != b)


def _absolute(config: Config) -> Config:
    """Paths that mean the same from any folder, so that `--resume` alone is enough."""

    def full(path: str) -> str:
        return os.path.abspath(os.path.expanduser(path))

    parent = config.init_from
    return replace(
        config,
        train=config.train and tuple(map(full, config.train)),
        valid=config.valid and tuple(map(full, config.valid)),
        extra=config.extra and tuple(map(full, config.extra)),
        init_from=parent if not parent or is_hub_name(parent) else full(parent),
    )


def read_toml(path: Path) -> dict[str, Any]:
    text = ""
    for line in read_lines(path):
        text += line + "\n"
        if len(text) > _MOST_TOML:
            raise UserError(f"{path} is over {_MOST_TOML:,} characters: too long for settings.")
    try:
        if not _DEEP_KEY.search(text):
            return tomllib.loads(text)
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error
    except RecursionError:
        pass
    raise UserError(f"{path} is nested too deeply. A setting is one value, or a list of them.")


def read_file(file: str | os.PathLike[str], *more: str) -> dict[str, Any]:
    """TOML with the flags' names as keys, and no table but [set]. Paths are relative to it."""
    path = Path(os.path.expanduser(file))
    table = read_toml(path)
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UserError(f"{path} gives one setting twice, once with - and once with _.")
    for key, value in values.items():
        if isinstance(value, dict) and key != "set":
            raise UserError(f"{path}: remove the [{key}] line. Settings go at the top level.")
    check_names(values, f" in {path}", "preset", "model", *more)
    if not isinstance(values.get("model", ""), str):
        raise UserError(f'{path}: model must be text, such as "mine.py:MyModel".')

    def beside(name: Any) -> Any:
        is_path = isinstance(name, str) and "\0" not in name  # `Config` refuses the rest
        return str(path.parent / os.path.expanduser(name)) if is_path else name

    for key in values.keys() & {"train", "valid", "extra", "init_from"}:
        value = values[key]
        named = key == "init_from" and isinstance(value, str)
        if named and is_hub_name(value) and is_hub_name(value, path.parent):
            continue
        values[key] = [beside(v) for v in value] if isinstance(value, list) else beside(value)
    for key in values.keys() & {"model", "optimizer", "schedule"}:
        values[key] = code_beside(values[key], path)
    return values


def code_beside(name: Any, file: Path) -> Any:
    """In a file of settings, FILE.py:NAME is relative to that file."""
    place, _, attribute = name.rpartition(":") if isinstance(name, str) else ("", "", "")
    if not place.endswith(".py") or "\0" in place:
        return name
    return f"{file.parent / os.path.expanduser(place)}:{attribute}"


def check_names(values: dict[str, Any], where: str, *more: str) -> None:
    known = [*_FIELDS, *more]
    for name in values:
        if name not in known:
            alias = {"learning_rate": "lr", "batch_size": "batch_tokens", "steps": "max_steps"}
            nearest = alias.get(name) or difflib.get_close_matches(name.lower(), known, 1, 0)[0]
            raise UserError(f"Unknown setting {name!r}{where}. Did you mean {nearest!r}?")
