"""Ctrl-C and SIGTERM, which are to stop a run without losing its picture."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

_STOPPED = 130
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def stoppable(is_heard: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call at each step. A second signal is ignored, as the picture is then being saved."""
    received = False

    def check() -> None:
        """Python drops an exception that is raised in a finaliser, and so may have dropped the signal's."""
        if received:
            raise KeyboardInterrupt

    def stop(*_: object) -> None:
        nonlocal received
        received = True
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        check()

    for number in _SIGNALS:
        signal.signal(number, stop)
    try:
        yield check
    except BaseException as error:
        if not received:  # Otherwise it is the interrupt, of which a library may have made another error.
            raise
        if is_heard or hasattr(error, "__notes__"):
            print("Stopped.", *getattr(error, "__notes__", ()))
        raise typer.Exit(_STOPPED) from None
