"""The processes of `benchmarks.gpu`: starting a trial, giving it the machine, and stopping it."""

import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_DRAIN = 0.5  # seconds for the card to finish what a paused process had queued


class Figure(NamedTuple):
    side: str  # "ours", or a rival
    name: str
    value: float
    unit: str = "ms"


# A trial gets ready, yields None, and is resumed when it has the machine. A string is a remark.
Trial = Iterator[Figure | str | None]


class _Ended(NamedTuple):
    problem: str


def _serve(pipe: Any, trial: Callable[[], Trial], log: Path) -> None:
    with log.open("ab") as file:
        for stream in (1, 2):  # the descriptors, since C libraries and compilers write there too
            os.dup2(file.fileno(), stream)
    sys.stdout = sys.stderr  # which is not buffered
    try:
        for message in trial():
            pipe.send(message)
            if message is None:
                pipe.recv()
        pipe.send(_Ended(""))
    except Exception as error:
        traceback.print_exc()
        pipe.send(_Ended(f"{type(error).__name__}: {error}".splitlines()[0]))


class Job:
    """A trial in a process of its own, so that it can crash or be stopped without the others."""

    def __init__(self, trial: Callable[[], Trial], log: Path, heard: Callable[[Any], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, trial, log))
        self._process.start()
        theirs.close()
        self._heard, self._waiting = heard, False
        self.problem: str | None = None  # "" once it has ended well

    def ready(self, seconds: float = 0) -> bool:
        """Whether it is waiting for its turn, or has ended. Listens to it for up to `seconds`."""
        deadline = time.monotonic() + seconds
        while self.problem is None and not self._waiting:
            try:
                if not self._pipe.poll(max(deadline - time.monotonic(), 0)):
                    return False
                message = self._pipe.recv()
            except (EOFError, ConnectionError):
                message = _Ended("its process died")
            if isinstance(message, _Ended):
                self.stop(message.problem)
            elif message is None:
                self._waiting = True
            else:
                self._heard(message)
        return True

    def take_turn(self, seconds: float) -> None:
        """Let a ready job run to its end, with every other process of ours paused."""
        if self.problem is None:
            with _others_paused(self._process.pid or 0):
                self._waiting = False
                with suppress(ConnectionError):  # `ready` will find that it has died
                    self._pipe.send("go")
                self.ready(seconds)
                self.stop("out of time")

    def stop(self, problem: str) -> None:
        if self.problem is None:
            self.problem = problem
            kill(self._process.pid or 0)
            self._process.join()


def _family(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill(pid: int) -> None:
    """End a process that we started, with its own children: PyTorch's compiler has many."""
    for process in _family(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def _others_paused(pid: int) -> Iterator[None]:
    """A small step is bound by the host, so a timing needs the cores as much as the card."""
    paused: set[psutil.Process] = set()
    try:
        # Look again until none is new: one may have started another just before it was paused.
        while new := set(psutil.Process().children(recursive=True)) - {*_family(pid), *paused}:
            paused |= new
            for process in new:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
        time.sleep(_DRAIN)
        yield
    finally:
        for process in paused:
            with suppress(psutil.NoSuchProcess):
                process.resume()
