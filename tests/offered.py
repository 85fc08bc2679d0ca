"""What the library offers a program: its names, their arguments, its commands and their flags.

To list a release, run this file with that release on the path, and give it the release's api.md.
"""

import inspect
import json
import re
import sys
from pathlib import Path

import minitransformer as mt
from minitransformer import cli

MODULES = "mt", "mt.nn", "mt.ops", "mt.optim", "mt.plots"
SHARED = cli._app.default_parameter


def find(name):
    found = mt
    for part in name.split(".")[1:]:
        found = getattr(found, part)
    return found


def arguments(function):
    """In order, each as NAME or NAME=DEFAULT. Those after "*" are passed by keyword."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a module, a property or an exception
        return []
    listed = []
    for p in parameters:
        if p.kind is p.KEYWORD_ONLY and not any(name.startswith("*") for name in listed):
            listed.append("*")
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            listed.append("*args" if p.kind is p.VAR_POSITIONAL else "**kwargs")
        else:
            listed.append(p.name if p.default is p.empty else f"{p.name}={p.default!r}")
    return listed


def is_its_own(name, word):
    """Not something that every layer has, or every tuple."""
    common = [base for base in (mt.nn.Module, tuple) if base in find(name).__mro__[1:]]
    return hasattr(find(name), word) and not any(hasattr(base, word) for base in common)


def names(manual):
    """Every public name, and every method of a public class that the manual speaks of."""
    found = [f"{module}.{name}" for module in MODULES for name in find(module).__all__]
    words = {"forward", *re.findall(r"\b[a-z]\w*|\bT\b", " ".join(manual.split("`")[1::2]))}
    classes = [name for name in found if inspect.isclass(find(name))]
    found += [f"{name}.{word}" for name in classes for word in words if is_its_own(name, word)]
    return {name: " ".join(arguments(find(name))) for name in sorted(found)}


def commands(app=cli._app, *words):
    """For each command, an ARGUMENT for each positional one, and its flags with their defaults."""
    found = {}
    for name in (name for name in app if not name.startswith("-")):
        if not app[name].default_command:
            found |= commands(app[name], *words, name)
            continue
        listed = []
        for argument in app[name].assemble_argument_collection(default_parameter=SHARED):
            default = argument.field_info.default
            default = "" if default is inspect.Parameter.empty else f"={default!r}"
            for flag in argument.names:
                if flag != "*":  # which stands for a group of flags
                    listed.append(flag + default if flag.startswith("-") else "ARGUMENT")
        found[" ".join([*words, name])] = " ".join(listed)
    return found


if __name__ == "__main__":
    manual = Path(sys.argv[1]).read_text(encoding="utf-8")
    print(json.dumps({"names": names(manual), "commands": commands()}, indent=1))
