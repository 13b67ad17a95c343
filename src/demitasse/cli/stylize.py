"""`demitasse stylize`."""

import dataclasses
import inspect
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demitasse.files import check_output
from demitasse.options import StyleOptions

if TYPE_CHECKING:
    from demitasse.style.transfer import Step

_LOG_INTERVAL = 10  # Seconds between lines of progress, where there is no terminal to redraw.


def _with_style_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of `StyleOptions`, in place of its `**options`."""
    signature, options = inspect.signature(command), []
    for field in dataclasses.fields(StyleOptions):
        kind = Annotated[field.metadata["kind"], typer.Option(help=field.metadata["help"])]  # type: ignore[name-defined]
        options.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=kind)
        )
    vars(command)["__signature__"] = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *options])
    command.__annotations__.update({option.name: option.annotation for option in options})
    return command


@contextmanager
def _progress_bar() -> Iterator[Callable[["Step"], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn

    console, start, logged = Console(stderr=True), None, -float(_LOG_INTERVAL)
    with Progress(
        SpinnerColumn(),
        BarColumn(24),
        "{task.description}",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("loading (a first run also fetches weights and compiles)", total=None)

        def show(step: "Step") -> None:
            nonlocal start, logged
            start = start or (monotonic(), step.progress)  # The first step may have waited for the compiler.
            elapsed, covered = monotonic() - start[0], step.progress - start[1]
            text = f"{step.size[0]}×{step.size[1]}  step {step.iteration}  loss {step.loss:.4g}"
            if covered > 0:
                minutes, seconds = divmod(round(elapsed / covered * (1 - step.progress)), 60)
                text += f"  about {minutes}:{seconds:02} left"
            bar.update(task, total=1, completed=step.progress, description=text)
            if not console.is_terminal and elapsed >= logged + _LOG_INTERVAL:
                logged = elapsed
                print(text, file=sys.stderr)

        yield show


@_with_style_options
def stylize(
    content: Annotated[Path, typer.Argument(help="The photograph.")],
    style: Annotated[Path, typer.Argument(help="The painting.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .png, .jpg, .webp or .tif file. By default, a new file here."),
    ] = None,
    **options: Any,
) -> None:
    """Paint a photograph in the style of a painting. Ctrl-C saves the best picture so far."""
    from demitasse import pictures
    from demitasse.style import saving

    inputs = pictures.files_of(content, style, StyleOptions(**options).backbone)
    wanted = output or Path(f"{content.stem[:30]}_{style.stem[:30]}.png")
    check_output(output or saving.free_name(wanted), saving.FORMATS, inputs)
    last = result = None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _progress_bar() as show:
            from demitasse.style import transfer

            def on_step(step: "Step") -> None:
                nonlocal last
                last = step
                show(step)

            result = transfer.stylize(content, style, on_step=on_step, **options)
    except KeyboardInterrupt:
        pass
    for number in (signal.SIGINT, signal.SIGTERM):  # A second Ctrl-C must not lose the picture.
        signal.signal(number, signal.SIG_IGN)
    if last is None:
        print("demitasse: stopped before the first step, so nothing was saved", file=sys.stderr)
        raise typer.Exit(130)
    image = (result or last).image
    if output:
        saving.save(image, output, inputs)
    path = typer.format_filename(output or saving.save_as_new(image, wanted))
    if result is None:
        print(f"Stopped early; saved the best picture so far as {path}")
        raise typer.Exit(130)
    print(f"Saved {path} ({image.width}×{image.height}, loss {result.loss:.4g})")
