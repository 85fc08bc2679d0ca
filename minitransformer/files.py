"""Dealings with the operating system: safe writes, the cache folder, and commands to paste."""

import atexit
import errno
import os
import re
import secrets
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs

from minitransformer.errors import UserError

__all__ = [
    "PARTIAL",
    "atomic_write",
    "cache_folder",
    "command_line",
    "hold_standard_descriptors",
    "is_hub_name",
    "is_stream",
    "new_folder",
    "writable_cache",
]

PARTIAL = ".partial"  # the suffix of a file that is still being written


@contextmanager
def atomic_write(path: Path, ours: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: readers see the old file or the whole new one.

    The new file has the old one's permissions. Other hard links keep the old contents. A read-only
    file is refused, unless it is `ours`: a run must not lose its work over one of its own files.
    """
    hold_standard_descriptors()
    real = Path(os.path.realpath(path))  # write through a link, not over it
    # 50 characters take at most 200 of the 255 bytes that a name may have.
    aside = real.parent / f"{real.name[-50:]}.{secrets.randbelow(10**12)}{PARTIAL}"
    try:
        if is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        with _replacement(real, aside, ours) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the name and lose the bytes
        os.replace(aside, real)
    except BrokenPipeError:  # a reader that has had enough is no mistake
        raise
    except OSError as error:
        if error.filename and str(error.filename) not in map(str, (path, real, aside)):
            raise  # the caller's, about another file
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            aside.unlink()


@contextmanager
def _replacement(path: Path, aside: Path, ours: bool) -> Iterator[BinaryIO]:
    """Create `aside` to take the place of `path`. At no moment can more people read it."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    # A rename asks only the folder's leave, and root may write anything.
    if old and not ours and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only")
    if old and not os.access(path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "its folder is read-only, so it cannot be replaced")
    mode = old.st_mode & 0o600 if old else 0o666
    with open(aside, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if old and hasattr(os, "fchown"):
            for owner, group in (-1, old.st_gid), (old.st_uid, -1):
                with suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), owner, group)
            with suppress(OSError):  # some file systems have no permissions
                if os.fstat(file.fileno()).st_gid == old.st_gid:
                    shutil.copystat(path, aside)  # the mode, any access control list, the times
                    os.utime(aside)
                else:  # our own group gets no more than it had as "others"
                    os.chmod(aside, stat.S_IMODE(old.st_mode) & (0o707 | old.st_mode << 3))
        yield file


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which then takes the name `path`. That must be unused, or empty."""
    real = Path(os.path.realpath(os.path.expanduser(path)))
    aside = real.parent / f"{real.name[-50:]}.{secrets.randbelow(10**12)}{PARTIAL}"
    made = [folder for folder in real.parents if not folder.exists()]
    try:
        if real.exists() and (not real.is_dir() or any(real.iterdir())):
            raise UserError(f"{path} already exists, and is not an empty folder. Choose another.")
        aside.mkdir(parents=True)
        yield aside
        if real.exists():  # it may be someone's working folder, so it stays
            for file in list(aside.iterdir()):
                shutil.move(file, real)
        else:
            aside.rename(real)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # only if it is still empty


def is_hub_name(name: str | os.PathLike[str], beside: Path = Path()) -> bool:
    """OWNER/MODEL, unless it looks like a mistyped path, which should stay on this machine."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", Path(name).as_posix(), re.ASCII)
    return match is not None and match[1] != "runs" and not os.path.exists(beside / match[1])


def is_stream(path: Path) -> bool:
    """Pipes and devices must not be replaced, nor the file that /dev/stdout is redirected to."""
    named = path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return named or (os.path.exists(path) and not os.path.isfile(path))


def hold_standard_descriptors() -> None:
    """Fill 0, 1 and 2 if closed, or the next file to be opened would get what is sent there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # the lowest free number
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def cache_folder() -> Path:
    """Where downloads and remembered checks live. MINITRANSFORMER_CACHE moves it."""
    if moved := os.environ.get("MINITRANSFORMER_CACHE"):
        return Path(moved)
    with suppress(RuntimeError):  # with no home, platformdirs raises or leaves ~ in the path
        if (usual := platformdirs.user_cache_path("minitransformer", False)).is_absolute():
            return usual
    return _temporary_folder()


def writable_cache(folder: Path, say: Callable[[str], None], variable: str) -> Path:
    """Make `folder`, or else one that lasts as long as this process. `variable` would move it."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    say(f"Note: {folder} cannot be written, so downloads are not kept. {variable} moves it.")
    (spare := _temporary_folder() / folder.name).mkdir(exist_ok=True)
    return spare


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="minitransformer-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def command_line(*arguments: str) -> str:
    """One of our commands as the user can paste it, even if their venv is not activated."""
    script = Path(sys.executable).with_name("minitransformer")
    if shutil.which("minitransformer"):
        program = ["minitransformer"]
    elif script.exists():
        below = Path.cwd() in script.parent.parents
        program = [str(script.relative_to(Path.cwd()) if below else script)]
    else:
        program = [sys.executable, "-m", "minitransformer"]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*program, *arguments])
