"""`demitasse stylize`."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import demitasse
from demitasse._support.errors import InputError
from demitasse._support.files import check_output
from demitasse.cli.progress import progress_bar
from demitasse.cli.style_options import with_style_options
from demitasse.options import StyleOptions

if TYPE_CHECKING:
    from demitasse.style.io.results import Result, Step

_STOPPED = 130


def _is_first_rank() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) < 2 or os.environ.get("RANK") == "0"


@contextmanager
def _running(patience: timedelta) -> Iterator[tuple[Callable[["Step"], None], bool]]:
    """Gives what shows a step, and whether torchrun started the command. A second Ctrl-C must not lose the picture."""

    def stop(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    with progress_bar(_is_first_rank()) as show:
        from demitasse.style.tiling import ranks

        with ranks.launched(patience) as distributed:
            yield show, distributed


def _announce(result: "Result") -> None:
    if result.path:
        width, height = result.image.size
        print(f"Saved {typer.format_filename(result.path)} ({width}×{height}, loss {result.loss:.4g})")


def _paint(content: Path | None, styles: list[Path], output: Path | None, options: dict[str, Any]) -> None:
    from demitasse._support import images, saving

    wanted = output or Path(f"{content.stem[:30] if content else 'texture'}_{styles[0].stem[:30]}.png")
    if _is_first_rank():
        check_output(output or saving.free_name(wanted), saving.FORMATS, images.files_of(content, *styles))
    last: list[Step] = []
    try:
        with _running(timedelta(minutes=30)) as (show, distributed):

            def on_step(step: "Step") -> None:
                last[:] = [step]
                show(step)

            places: dict[str, Any] = {"output": wanted, "replace": bool(output), "distributed": distributed}
            result = demitasse.stylize(content, styles, on_step=on_step, **places | options)
    except KeyboardInterrupt:
        if not last:
            print("demitasse: stopped before the first step, so nothing was saved", file=sys.stderr)
        elif _is_first_rank():
            if output:
                last[0].save(output)
            path = output or saving.save_as_new(last[0].save, wanted)
            print(
                f"Stopped early; saved the best picture so far as {typer.format_filename(path)}. To go on, add --resume"
            )
        raise typer.Exit(_STOPPED) from None
    _announce(result)


def _paint_folder(folder: Path, styles: list[Path], output: Path | None, options: dict[str, Any]) -> None:
    def report(photo: Path, outcome: "Result | Exception | None") -> None:
        if isinstance(outcome, Exception):
            print(f"demitasse: {typer.format_filename(photo.name)} failed: {outcome}", file=sys.stderr)
        elif outcome:
            _announce(outcome)
        else:
            print(f"Skipped {typer.format_filename(photo)}, which is done")

    output = output or Path(f"{folder.resolve().name[:30]}_{styles[0].stem[:30]}")
    try:
        with _running(timedelta(days=30)) as (show, distributed):  # A rank may be done long before the others.
            failures = demitasse.stylize_folder(
                folder, styles, output, distributed=distributed, on_step=show, on_photo=report, **options
            )
    except KeyboardInterrupt:
        print("Stopped early; the same command goes on from here")
        raise typer.Exit(_STOPPED) from None
    if failures:
        raise InputError(
            f"{len(failures)} of the photographs failed: {', '.join(repr(path.name) for path in failures)}"
        )


@with_style_options()
def stylize(
    content: Annotated[Path, typer.Argument(help="The photograph, or a folder of them.")],
    style: Annotated[list[Path] | None, typer.Argument(help="One or more paintings, or files from save-style.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .png, .jpg, .webp or .tif file, or a folder. By default, a new one here."
        ),
    ] = None,
    texture: Annotated[
        bool, typer.Option("--texture", help="Paint without a photograph: all pictures are styles.")
    ] = False,
    format: Annotated[
        str | None, typer.Option(help="The ending of the pictures in an output folder. By default, png.")
    ] = None,
    **options: Any,
) -> None:
    """Paint a photograph in the style of a painting. Ctrl-C saves the best picture so far."""
    StyleOptions(**options)
    if not (style or texture):
        raise typer.BadParameter("give a painting after the photograph", param_hint="STYLE")
    styles, is_folder = [content] * texture + (style or []), content.is_dir() and not texture
    if format and not is_folder:
        raise InputError("--format is for a folder of photographs: for one, the output's ending gives the format")
    if is_folder:
        _paint_folder(content, styles, output, options | {"format": format or "png"})
    else:
        _paint(None if texture else content, styles, output, options)
