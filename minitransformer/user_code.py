"""Finding the class or function that a user names as FILE.py:NAME or MODULE:NAME."""

import difflib
import hashlib
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from minitransformer.errors import UserError

__all__ = ["find"]


def find(name: str, flag: str, stock: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """One of `stock`, or the user's own. This runs their file, so never pass it a run's text."""
    place, colon, attribute = name.rpartition(":")
    if name.lower() in stock:
        return stock[name.lower()]
    if not (colon and place and attribute.isidentifier()):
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
        except BaseException:  # the traceback points into the user's file, so it is let through
            del sys.modules[name]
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
