"""The progress of a run of style transfer."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demitasse.style.io.results import Step

_LOG_INTERVAL = 10  # Seconds between lines of progress, where there is no terminal to redraw.


@contextmanager
def progress_bar(is_shown: bool) -> Iterator[Callable[["Step"], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn

    console, start, logged = Console(stderr=True), None, -math.inf
    is_drawn = is_shown and console.is_terminal
    bar = Progress(SpinnerColumn(), BarColumn(24), "{task.description}", console=console, transient=True)
    task = bar.add_task("")
    with ExitStack() as drawing:

        def show(step: "Step") -> None:
            nonlocal start, logged
            if is_drawn and not bar.live.is_started:  # Not before, as a download has a bar of its own.
                drawing.enter_context(bar)
            if start and step.progress < start[1] + 1e-9:  # The next photograph.
                start = None
            start = start or (monotonic(), step.progress)  # The first step may have waited for the compiler.
            elapsed, covered = monotonic() - start[0], step.progress - start[1]
            text = f"{step.size[0]}×{step.size[1]}  step {step.iteration}  loss {step.loss:.4g}"
            if covered > 0:
                minutes, seconds = divmod(round(elapsed / covered * (1 - step.progress)), 60)
                text += f"  about {minutes}:{seconds:02} left"
            bar.update(task, total=1, completed=step.progress, description=text)
            if is_shown and not console.is_terminal and monotonic() >= logged + _LOG_INTERVAL:
                logged = monotonic()
                print(text, file=sys.stderr)

        yield show
