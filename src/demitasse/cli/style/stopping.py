"""Ctrl-C and SIGTERM, which are to stop a run without losing its picture."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

_STOPPED = 130
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def _on_signals(handler: Any) -> None:
    for number in _SIGNALS:
        signal.signal(number, handler)


def _report_unless_interrupt(dropped: Any) -> None:
    if dropped.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(dropped)


@contextmanager
def stoppable(is_heard: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call at each step. After one signal, or after the run, signals are ignored."""
    received = False

    def check() -> None:
        """Python drops an exception that is raised in a finaliser, and so may have dropped the signal's."""
        if received:
            raise KeyboardInterrupt

    def stop(*_: object) -> None:
        nonlocal received
        received = True
        _on_signals(signal.SIG_IGN)
        check()

    sys.unraisablehook = _report_unless_interrupt
    _on_signals(stop)
    try:
        yield check
        _on_signals(signal.SIG_IGN)
    except BaseException as error:
        _on_signals(signal.SIG_IGN)
        if not received:  # Otherwise it is the interrupt, of which a library may have made another error.
            raise
        if is_heard or hasattr(error, "__notes__"):
            print("Stopped.", *getattr(error, "__notes__", ()))
        raise typer.Exit(_STOPPED) from None
