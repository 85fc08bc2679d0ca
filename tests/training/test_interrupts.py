"""Signals become exceptions in a command, wait in training, and are handed back afterwards."""

import signal
import time

import pytest

from minitransformer.training.interrupts import Interrupted, deferred_signals, raised_signals

posix = pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")


@pytest.fixture
def hang_up():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield signal.SIGHUP
    signal.signal(signal.SIGHUP, before)


def test_a_repeated_signal_does_not_cut_the_tidying_short():
    tidied = []
    with pytest.raises(Interrupted, match="SIGTERM"), raised_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            tidied.append(True)
    assert tidied


def test_a_signal_that_python_drops_comes_again():
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    waits = []
    with pytest.raises(Interrupted), raised_signals():
        Doomed()
        while len(waits) < 1000:
            waits.append(time.sleep(0.01))
    assert len(waits) < 1000


def test_a_signal_that_a_library_turns_into_an_error_is_still_a_signal():
    with pytest.raises(Interrupted), raised_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise RuntimeError("could not read the sentences") from None


@posix
def test_training_puts_off_sighup_also_within_a_command(hang_up):
    with raised_signals(), deferred_signals() as received:
        signal.raise_signal(hang_up)
    assert received == [hang_up] and signal.getsignal(hang_up) == signal.SIG_DFL


@posix
def test_nohup_is_obeyed(hang_up):
    signal.signal(hang_up, signal.SIG_IGN)
    with raised_signals(), deferred_signals() as received:
        signal.raise_signal(hang_up)
    assert received == []


@posix
def test_a_host_program_keeps_its_handlers(hang_up, train):
    heard, before = [], [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)]
    signal.signal(hang_up, lambda number, _: heard.append(number))
    with deferred_signals() as received:
        signal.raise_signal(hang_up)
    assert (heard, received) == ([hang_up], [])
    train(max_steps=1)
    assert [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)] == before
