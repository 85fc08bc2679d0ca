"""Streams, events and graphs.

Work is queued, and runs only when the host waits, so a buffer that is reused too early shows. All
streams share the one queue. A capturing stream records its work instead, and a graph is that list.
"""

from collections import deque
from collections.abc import Callable
from ctypes import c_size_t
from dataclasses import dataclass, field
from types import SimpleNamespace

from mockcard import COUNT
from mockcard.device import NULL
from mockcard.hooks import (
    Error,
    Int,
    Pointer,
    Refusal,
    Unsigned,
    driver,
    mock,
    native,
    new_handle,
    put_int,
    put_size,
    warn,
)

Work = Callable[[], object]
DEFAULT_STREAM = 0
_NON_BLOCKING, _RELAXED = 1, 2  # a stream's flag, and a capture's mode


@dataclass
class Capture:
    relaxed: bool
    work: list[Work] = field(default_factory=list)
    spoilt: bool = False


captures: dict[int, Capture] = {}  # by stream
card = SimpleNamespace(error=0, waits=0)  # as on a real card, an error lasts as long as the process
_queue: deque[Work] = deque()
_non_blocking: set[int] = set()
_graphs: dict[int, list[Work]] = {}
_events: dict[int, int | None] = {}  # `card.waits` when it was recorded, or None in a capture
_captured_stream = c_size_t.in_dll(driver, "mock_captured_stream")

native("mock_handle", "cudaStreamCreate", "cudaEventCreate", "cudaEventCreateWithFlags")
native("mock_nothing", "cudaStreamDestroy", "cudaEventDestroy", "cudaGraphDestroy")


def enqueue(stream: int, *work: Work) -> None:
    """One launch."""
    COUNT["launch"] += 1
    if capture := captures.get(stream):
        if capture.spoilt:
            raise Refusal(Error.CAPTURE_INVALIDATED)
        capture.work += work
        return
    if stream == DEFAULT_STREAM:  # which waits for every blocking stream
        _refuse([captures[s] for s in captures.keys() - _non_blocking], Error.CAPTURE_IMPLICIT)
    if captures:
        warn("work on another stream during a capture: it will not be in the graph")
    if not NULL:
        _queue.extend(work)


def finish() -> int:
    """Run all that is queued, and return the card's error."""
    COUNT["wait"] += 1
    while _queue:
        work = _queue.popleft()
        try:
            if not card.error:
                work()
        except Exception as error:
            warn(f"{type(error).__name__}: {error}")
            card.error = Error.ILLEGAL_ADDRESS
    card.waits += 1
    return card.error


def refuse_unless_relaxed() -> None:
    """For a call, such as an allocation, that only a relaxed capture allows."""
    _refuse([c for c in captures.values() if not c.relaxed], Error.CAPTURE_UNSUPPORTED)


def _refuse(offended: list[Capture], error: Error) -> None:
    for capture in offended:
        capture.spoilt = True
    if offended:
        raise Refusal(error)


@mock("cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def _create(out: Pointer, flags: Unsigned) -> None:
    stream = new_handle(out)
    if flags & _NON_BLOCKING:
        _non_blocking.add(stream)


@mock("cudaStreamSynchronize")
def wait_for(stream: Pointer) -> int:
    _refuse([captures[stream]] if stream in captures else [], Error.CAPTURE_UNSUPPORTED)
    return finish()


@mock("cudaDeviceSynchronize")
def _wait_for_all() -> int:
    _refuse(list(captures.values()), Error.CAPTURE_UNSUPPORTED)
    return finish()


@mock("cudaEventRecord")
def _record(event: Pointer, stream: Pointer) -> None:
    _events[event] = None if stream in captures else card.waits


@mock("cudaEventQuery")
def _query(event: Pointer) -> int:
    recorded = _events.get(event, -1)
    if recorded is None:
        return Error.CAPTURED_EVENT
    return Error.NOT_READY if recorded == card.waits and not NULL else 0


@mock("cudaEventSynchronize")
def _wait_for_event(event: Pointer) -> int:
    return Error.CAPTURED_EVENT if _events.get(event, -1) is None else finish()


@mock("cudaStreamIsCapturing")
def _is_capturing(stream: Pointer, out: Pointer) -> None:
    put_int(out, 1 + captures[stream].spoilt if stream in captures else 0)


@mock("cudaStreamBeginCapture")
def _begin_capture(stream: Pointer, mode: Int) -> None:
    if stream == DEFAULT_STREAM:
        raise Refusal(Error.CAPTURE_UNSUPPORTED)
    if stream in captures:
        raise Refusal(Error.ILLEGAL_STATE)
    captures[stream], _captured_stream.value = Capture(mode == _RELAXED), stream


@mock("cudaStreamEndCapture")
def _end_capture(stream: Pointer, out: Pointer) -> None:
    if stream not in captures:
        raise Refusal(Error.ILLEGAL_STATE)
    capture, _captured_stream.value = captures.pop(stream), 0
    if capture.spoilt:
        raise Refusal(Error.CAPTURE_INVALIDATED)
    _graphs[new_handle(out)] = capture.work


@mock("cudaGraphInstantiate")
def _instantiate(out: Pointer, graph: Pointer) -> None:
    put_size(out, graph)


@mock("cudaGraphExecDestroy")
def _destroy_graph(graph: Pointer) -> None:
    del _graphs[graph]


@mock("cudaGraphLaunch")
def _launch_graph(graph: Pointer, stream: Pointer) -> None:
    enqueue(stream, *_graphs[graph])
