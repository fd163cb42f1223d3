"""Turns Ctrl-C and SIGTERM into exceptions, at moments when a run can save what it has.

On one host a signal stops the run at once, unless a file is being written. Several hosts must all
save together, so there a signal is only noted, and they stop when the round is over.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from jaxaug.devices import cluster
from jaxaug.errors import Terminated

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


STOPS = (KeyboardInterrupt, Terminated)


class _State(threading.local):
    """Signals reach only the main thread, and must not stop a run in another."""

    received = 0
    holds = 0
    handling = False


_state = _State()


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Takes over both signals. A handler of the user's is called once the run is saved."""
    if _state.handling or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    ours = [number for number in _SIGNALS if before[number] is not signal.SIG_IGN]
    _state.handling = True
    for number in ours:
        signal.signal(number, _on_signal)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, before[number] or signal.SIG_DFL)
        received, _state.received, _state.handling = _state.received, 0, False
        own = before[signal.Signals(received)] if received else None
        if callable(own) and own is not signal.default_int_handler:
            own(received, None)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """A signal that comes inside this waits for the next `stop_if_asked`."""
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1


def stop_if_asked() -> None:
    """Stops if any host has had a signal. Every host must call this at the same point."""
    _state.received = cluster.greatest(_state.received)
    if _state.received:
        raise _exception()


def were_agreed() -> bool:
    """Whether every host is stopping now, so that they can save together."""
    return cluster.is_alone() or bool(_state.received)


def _on_signal(number: int, _: FrameType | None) -> None:
    insists = number == _state.received == signal.SIGINT
    _state.received = number
    if not cluster.is_alone() and (insists or not _state.holds):
        # An exception would leave this host waiting for the others in JAX's shutdown.
        print("jaxaug: Stopped, at the last checkpoint.", file=sys.stderr)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    elif insists or not _state.holds:
        raise _exception()


def _exception() -> BaseException:
    return Terminated() if _state.received == signal.SIGTERM else KeyboardInterrupt()
