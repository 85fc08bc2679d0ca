"""Refusing an output that is also an input. Files are compared, not names, so no link hides one."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from minitransformer.errors import UserError
from minitransformer.files import is_stream

__all__ = ["check_not_piped", "check_output", "check_redirections"]

_Named = Iterator[tuple[Any, str]]  # paths or open streams, each with what it is to the command
_DATA = "train", "valid", "extra", "test", "reference", "systems"
_MODEL_FILES = (  # of a run, an ablation or a published model
    *("config.json", "tokenizer.model", "metrics.jsonl", "result.json", "ablation.json"),
    *("tokens.bin", "tokens.json"),
    *("generation_config.json", "preprocessor_config.json", "special_tokens_map.json"),
    *("tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("processor_config.json", "adapter_config.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "spiece.model", "source.spm", "target.spm"),
    *("*.safetensors", "*.safetensors.index.json", "checkpoints/*.safetensors"),
)


def check_output(
    output: Path | None,
    run: Path,
    model: str | None,
    source: Any = None,
    flag: str = "--output",
    **more: Any,
) -> None:
    """A slip of -o must not cost the input, the model's code, this run or another."""
    if output is None:
        return
    output = Path(os.path.expanduser(output))
    arguments = {"run": run, "model": model} | more | ({"input": source} if source else {})
    folder = Path(os.path.realpath(output)).parent
    if any(folder.glob("*.safetensors")) or any(folder.glob("checkpoints/*.safetensors")):
        arguments["out"] = folder
    if clash := _clash(output, arguments):
        raise UserError(f"{clash} Choose another {flag}.")


def check_redirections(arguments: Mapping[str, Any]) -> None:
    """The same for the shell's > and >>, given any command's arguments by name."""
    if clash := _clash(sys.stderr, arguments):
        if os.fstat(sys.stderr.fileno()).st_size:  # the refusal must not be written there either
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            if not _clash(sys.stdout, arguments):
                print(f"Error: {clash} Send standard error to another file.")
        raise UserError(f"{clash} Send standard error to another file.")
    if clash := _clash(sys.stdout, arguments):
        raise UserError(f"{clash} Send standard output to another file.")


def check_not_piped(
    output: Path | None, source: Path | None, lines: list[str], encoding: str | None
) -> None:
    """A pipe does not tell where it comes from, but after `cat F |` its first lines are F's."""
    from minitransformer.data.text import read_lines

    if _is_file(source or sys.stdin) or not _is_file(output or sys.stdout):
        return
    target, same = output or Path(f"/dev/fd/{sys.stdout.fileno()}"), False
    # One line may be a user's log of what was asked, and adding to it loses nothing.
    if len(lines) > 1 or not is_stream(target):
        with suppress(UserError):  # it is not text
            same = list(islice(read_lines(target, encoding), len(lines))) == lines
    if same:
        raise UserError(
            f"{output or 'The output file'} starts with the lines that are piped in, so it seems "
            "to be the input. Write to another file, or delete this one if it is a copy."
        )


def _clash(output: Any, arguments: Mapping[str, Any]) -> str | None:
    written = _status(output)
    # A terminal or a socket is rightly read and written at once. Windows numbers no pipe.
    if not written or not written.st_ino:
        return None
    if stat.S_ISREG(written.st_mode):
        named = _inputs(arguments)
    elif stat.S_ISFIFO(written.st_mode):
        named = _main_input(arguments)
    else:
        return None
    for file, role in named:
        if (read := _status(file)) and os.path.samestat(read, written):
            name = next((n for n in (output, file) if isinstance(n, str | Path)), "The output file")
            by_shell = not isinstance(output, Path) or is_stream(output)
            emptied = by_shell and stat.S_ISREG(read.st_mode) and not read.st_size
            note = " It is empty now: the shell's > empties a file before the command starts."
            return f"{name} is {role}.{note * emptied}"
    return None


def _status(file: Any) -> os.stat_result | None:
    with suppress(OSError, ValueError, AttributeError):  # missing, closed, or not a real stream
        return os.stat(os.path.expanduser(file) if isinstance(file, str | Path) else file.fileno())
    return None


def _is_file(file: Any) -> bool:
    return (status := _status(file)) is not None and stat.S_ISREG(status.st_mode)


def _main_input(arguments: Mapping[str, Any]) -> _Named:
    if "input" in arguments:
        source = arguments["input"]
        yield sys.stdin if source is None or str(source) == "-" else source, "also the input"


def _inputs(arguments: Mapping[str, Any]) -> _Named:
    """Whatever a command with these arguments reads. Reading them properly is left to it."""
    from minitransformer.runs.settings import read_file

    yield from _main_input(arguments)
    for key in ("picture", "config", "variations"):
        yield arguments.get(key), "also an input"
    groups = [key for key in ("flags", "chosen", "scoring") if key in arguments]
    layers = [arguments, *(vars(arguments[key]) for key in groups)]
    layers += [
        {"run": run} for key in ("ensemble", "systems", "runs") for run in arguments.get(key) or ()
    ]
    layers += [{"model": model} for model in arguments.get("models", ())]
    if _is_file(arguments.get("config")):  # a pipe can be read only once
        with suppress(UserError):
            layers.append(read_file(arguments["config"], "kind"))
    if _is_file(arguments.get("variations")):
        from minitransformer.tasks.ablation.variations import read_variations

        with suppress(UserError):
            tables = read_variations(arguments["variations"]).values()
            layers += [table for table in tables if isinstance(table, dict)]
    for settings in layers:
        yield from ((file, "also an input") for file in _data(settings))
        yield from ((file, "your own code") for file in _code(settings))
        for key in ("run", "published", "out", "init_from"):
            if isinstance(name := settings.get(key), str | Path):
                yield from ((file, "part of a run, or its data") for file in _model_files(name))


def _code(settings: Mapping[str, Any]) -> Iterator[str]:
    for key in ("model", "optimizer", "schedule"):
        if (file := str(settings.get(key)).rpartition(":")[0]).endswith(".py"):
            yield file


def _data(settings: Mapping[str, Any]) -> Iterator[Path]:
    from minitransformer.data.trees import is_treebank

    for value in filter(None, map(settings.get, _DATA)):
        for name in value if isinstance(value, list | tuple) else [value]:
            yield (path := Path(os.path.expanduser(str(name))))
            if os.path.isdir(path):  # a treebank, in which an empty file is the shell's new one
                yield from (f for f in path.rglob("*") if is_treebank(f) and f.stat().st_size)


def _model_files(name: str | Path) -> Iterator[Path]:
    from minitransformer.pretrained import is_published
    from minitransformer.runs.folder import RunFolder

    folder = RunFolder(name).path
    if not os.path.isdir(folder) and is_published(name):
        with suppress(ImportError, ValueError):
            from huggingface_hub import try_to_load_from_cache

            if isinstance(found := try_to_load_from_cache(folder.as_posix(), "config.json"), str):
                folder = Path(found).parent
    yield from (file for pattern in _MODEL_FILES for file in folder.glob(pattern))
    with suppress(UserError):
        yield from _data(RunFolder(name).read_config()["settings"])
    if os.path.isfile(ablation := folder / "ablation.json"):
        from minitransformer.tasks.ablation.record import Record

        with suppress(UserError):
            yield from _data(Record.read(ablation).base)
