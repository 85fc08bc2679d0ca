"""The class or function that a user names as FILE.py:NAME or MODULE:NAME, and its keywords."""

import ast
import difflib
import hashlib
import importlib
import inspect
import os
import reprlib
import sys
import tomllib
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from minitransformer.errors import UserError

__all__ = ["Keywords", "accepted", "check_keywords", "find", "read_keywords", "write_keywords"]

Keywords = Mapping[str, Any] | Sequence[str] | None  # {"window": 8}, or ["window=8"]
_UNREADABLE = ValueError, SyntaxError, TypeError, MemoryError, RecursionError


def find(name: str, flag: str, stock: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """One of `stock`, or the user's own. This runs their file, so never pass it a run's text."""
    place, colon, attribute = name.rpartition(":")
    if name.lower() in stock:
        return stock[name.lower()]
    if not (colon and place and attribute.isidentifier()) or "\0" in place:
        raise UserError(
            f"{flag} must be {', '.join(stock)}, FILE.py:NAME or MODULE:NAME, not {name!r}."
        )
    module = _from_file(place, flag) if place.endswith(".py") else _from_module(place, flag)
    if not callable(found := getattr(module, attribute, None)):
        own = [key for key, x in vars(module).items() if callable(x) and not key.startswith("_")]
        nearest = difflib.get_close_matches(attribute, own, 1, 0)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise UserError(f"{flag}: {place} has no class or function called {attribute}.{hint}")
    return found


def _from_file(file: str, flag: str) -> ModuleType:
    """A file runs once, until it is edited. As with `python FILE`, it can import its neighbours."""
    path = Path(os.path.expanduser(file)).resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UserError(f"{flag}: cannot read {file}: {error.strerror}.") from error
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:8]}".replace(".", "_")
    if name not in sys.modules:
        _search_in(path.parent)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException as error:  # its traceback points into the user's file
            del sys.modules[name]
            if isinstance(error, UserError):  # which is shown without a traceback
                raise UserError(
                    f"{flag} runs {file}, and that failed: {error} If the file is also a script, "
                    'put that part under `if __name__ == "__main__":`.'
                ) from error
            raise
    return sys.modules[name]


def _from_module(name: str, flag: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"{flag}: {name} is neither a module's name nor a file that ends in .py.")
    _search_in(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # something that it imports is missing
            raise
        raise UserError(f"{flag}: there is no module called {name}.") from error


def _search_in(folder: Path) -> None:
    """Last, so that a user's `random.py` cannot take the place of a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def read_keywords(*layers: Keywords) -> dict[str, Any]:
    """What --set gives, as a dict. A later layer overrides an earlier one, key by key."""
    found: dict[str, Any] = {}
    for layer in layers:
        if isinstance(layer, Mapping):
            found |= {key: _storable(key, value) for key, value in layer.items()}
        elif layer is not None:
            for item in layer if isinstance(layer, list | tuple) else [layer]:
                if not isinstance(item, str) or "=" not in item:
                    raise UserError(f"--set takes KEY=VALUE, not {reprlib.repr(item)}.")
                key, _, text = item.partition("=")
                found[key.strip().replace("-", "_")] = _literal(text.strip())
    for key in found:
        if not (isinstance(key, str) and key.isidentifier()):
            raise UserError(f"--set: {reprlib.repr(key)} is not the name of a keyword.")
    return found


def write_keywords(*layers: Keywords) -> tuple[str, ...] | None:
    """The one spelling that a run stores, so that equal keywords compare equal."""

    def text(value: Any) -> str:
        bare = isinstance(value, str) and value.isidentifier() and _literal(value) == value
        return value if bare else repr(value)

    return tuple(f"{k}={text(v)}" for k, v in sorted(read_keywords(*layers).items())) or None


def _literal(text: str) -> Any:
    """A value as Python or TOML would write it. Anything else is text. No code runs."""
    for parse in (ast.literal_eval, lambda text: tomllib.loads(f"value = {text}")["value"]):
        with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
            return _storable("", parse(text))
    return text


def _storable(key: str, value: Any, nested: bool = False) -> Any:
    """The value in Python's own types, whose `repr` reads back as the same value."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if type(value) in (list, tuple):
        return type(value)(_storable(key, item, True) for item in value)
    if type(value) is dict:
        return {_storable(key, k, True): _storable(key, v, True) for k, v in value.items()}
    unreadable = nested and isinstance(value, float) and not abs(value) < float("inf")
    if unreadable or type(value) not in (bool, int, float, str, type(None)):
        raise UserError(
            f"--set {key}: a run can store numbers, text, true, false, None, and lists and dicts "
            f"of them, but not {reprlib.repr(value)}."
        )
    return value


def accepted(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of the keywords that `function(config, rng, ...)` takes."""
    own = _after_two(function)
    if own is None or any(p.kind is p.VAR_KEYWORD for p in own):
        return keywords
    return {key: value for key, value in keywords.items() if key in [p.name for p in own]}


def check_keywords(function: Callable[..., Any], name: str, keywords: dict[str, Any]) -> None:
    """Refuse a call of `function(config, rng, **keywords)` that its signature rules out."""
    if (own := _after_two(function)) is None:
        return
    for key in sorted(keywords.keys() - accepted(function, keywords).keys()):
        nearest = difflib.get_close_matches(key, [p.name for p in own], 1, 0)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "It takes only (config, rng)."
        raise UserError(f"--set: {name} has no keyword {key!r}. {hint}")
    for p in own:
        if p.default is p.empty and p.kind is not p.VAR_KEYWORD and p.name not in keywords:
            if p.name == "rng":
                raise UserError(f"{name} looks like a layer. A model is called as (config, rng).")
            raise UserError(f"{name} needs a value for {p.name}. Give --set {p.name}=VALUE.")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None, None, **keywords)
    except TypeError as error:
        raise UserError(f"{name} cannot be called as {name}(config, rng, ...): {error}.") from None


def _after_two(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    """The parameters that a keyword can reach, after (config, rng). None if they are unknown."""
    try:
        every = list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError):
        return None
    first = [p for p in every[:2] if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [p for p in every[len(first) :] if p.kind is not p.VAR_POSITIONAL]
