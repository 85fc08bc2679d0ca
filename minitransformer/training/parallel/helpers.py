"""Helper processes, which take over the threads' shares of a step.

Threads take turns to run the Python between two kernels. That costs two of them a little, and
would keep eight from being much faster than four. A process has an interpreter of its own.

Helpers change nothing but the time. A share is worked out by its thread until the helper has
started and has given the very same gradient, and again if the helper ever fails.
"""

import os
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

import numpy as np

from minitransformer.backend.dispatch import cpu_kernels, cpu_precision, fused_kernels, op_wrapper
from minitransformer.backend.pieces import in_pieces
from minitransformer.hardware.limits import free_memory
from minitransformer.hardware.threads import workers
from minitransformer.interfaces import Model, Optimizer
from minitransformer.nn.module import output_hooks
from minitransformer.optim.flat import FlatParameters
from minitransformer.training.parallel.shares import Share

__all__ = ["Helpers", "serve"]

_WAIT = 3.0  # seconds of training before they start, which a very short run would not win back
_MOST_WEIGHTS = 20_000_000  # in a larger model, Python's part of a step is too small to matter
_ROOM = 500_000_000  # bytes of free memory for each; it takes about half of that
_Result = tuple[float, np.ndarray]  # a share's loss, and its flat gradient


class Helpers:
    """`model` must hold only our own code, since a copy of a user's would hide what that does."""

    def __init__(
        self, model: Model, optimizer: Optimizer, precision: str, say: Callable[[str], None]
    ) -> None:
        self._setup = model, list(optimizer.views(optimizer.grads)), precision
        self._weights, self._say = optimizer.weights, say
        self._first_step: float | None = None
        self._shared = np.empty((0, 0))  # the weights, then each helper's gradient
        self.started: list[_Helper] = []
        self._possible = os.name == "posix" and optimizer.weights.size <= _MOST_WEIGHTS

    def for_step(self, count: int) -> list["_Helper"]:
        """Up to `count` helpers, which have been given the present weights."""
        if not fused_kernels.get() or output_hooks.get() or op_wrapper.get():
            return []  # someone is watching the ops
        self._first_step = self._first_step or time.monotonic()
        if self._possible and count and time.monotonic() - self._first_step >= _WAIT:
            self._possible = False
            with suppress(OSError):  # no room for a file or a process: the threads go on
                self._start(min(count, free_memory()[0] // _ROOM))
        if ready := [helper for helper in self.started if helper.is_ready()][:count]:
            in_pieces(np.copyto, self._shared[0], self._weights)
        return ready

    def close(self) -> None:
        while self.started:
            self.started.pop().close()

    def _start(self, count: int) -> None:
        with tempfile.TemporaryFile() as file:
            for _ in range(1 + count):  # on a full disk, a hole in the file would crash us later
                file.write(self._weights.data)
            file.flush()
            self._shared = _mapped(file, self._weights.dtype, self._weights.size)
            for number in range(1, 1 + count):
                setup = *self._setup, number
                self.started.append(_Helper(file, setup, self._shared[number], self._say))


class _Helper:
    def __init__(
        self, file: IO[bytes], setup: tuple, grads: np.ndarray, say: Callable[[str], None]
    ) -> None:
        self._setup, self._grads, self._say = setup, grads, say
        self.state = "starting"  # then "on trial", "trusted", and at last "closed"
        self._pipe, theirs = Pipe()
        with theirs:
            numbers = theirs.fileno(), file.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-Pc", f"from {__name__} import serve; serve{numbers}"],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.fspath, sys.path))},
                pass_fds=numbers,
                start_new_session=True,  # so that Ctrl-C reaches only us
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self._end = weakref.finalize(self, _end, self.process, self._pipe)

    def is_ready(self) -> bool:
        """It is sent the model as soon as it has started, between two steps."""
        if self.state == "starting" and self._pipe.poll():
            self.state = "on trial"
            try:
                self._pipe.recv()
                self._pipe.send(self._setup)
            except Exception:  # it has died, or the model holds something that cannot be copied
                self._dismiss("could not start")
        return self.state in ("on trial", "trusted")

    def gradients(self, share: Share, here: Callable[[], _Result]) -> _Result:
        """The same as `here()`, which works the share out in this process."""
        loss = None
        with suppress(OSError, EOFError):
            self._pipe.send(share)
            loss = self._pipe.recv()
        if loss is not None and self.state == "trusted":
            return loss, self._grads
        ours = here()  # if the share was at fault, this raises its error
        if loss is not None and np.array_equal(ours[1], self._grads, equal_nan=True):
            self.state = "trusted"
        else:
            self._dismiss("has stopped" if loss is None else "gave another gradient")
        return ours

    def _dismiss(self, why: str) -> None:
        self._say(f"Note: a helper process {why}, so a thread does its work, a little more slowly.")
        self.close()

    def close(self) -> None:
        self.state = "closed"
        self._end()


def _end(process: subprocess.Popen, pipe: Any) -> None:
    process.kill()
    process.wait()
    pipe.close()


def _mapped(file: IO[bytes], dtype: Any, size: int) -> np.ndarray:
    return np.asarray(np.memmap(file, dtype, "r+")).reshape(-1, size)


def serve(pipe_number: int, file_number: int) -> None:
    """The life of a helper. It ends with an error when the trainer's end of the pipe closes."""
    pipe = Connection(pipe_number)
    cpu_kernels()  # loads the kernels, which the trainer should not have to wait for
    pipe.send("started")
    model, parameters, precision, number = pipe.recv()
    flat = FlatParameters(parameters)
    with open(file_number, "r+b") as file:
        shared = _mapped(file, flat.weights.dtype, flat.weights.size)
    for parameter, view in flat.views(shared[0]).items():
        parameter.data, parameter.grad = view, None
    totals = flat.views(shared[number])
    del flat
    with workers(1), cpu_precision(precision), np.errstate(all="ignore"):
        while True:
            share = pipe.recv()
            shared[number].fill(0)
            pipe.send(share.add_gradients(model, totals))
