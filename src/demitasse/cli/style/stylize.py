"""`demitasse stylize`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import demitasse
from demitasse._support import files
from demitasse._support.errors import InputError
from demitasse.cli.style.first_run import compiling_meanwhile
from demitasse.cli.style.options import with_style_options
from demitasse.cli.style.progress import progress_bar
from demitasse.cli.style.stopping import stoppable
from demitasse.options import StyleOptions

if TYPE_CHECKING:
    from demitasse.style.batch import Outcome
    from demitasse.style.io.results import Result, Step

EXAMPLES = """
demitasse stylize photo.jpg painting.jpg -o painted.png
demitasse stylize photo.jpg paintings --each --size 256 -o trials
demitasse stylize photo.jpg painting.jpg --like painted.png --size full -o print.tif
demitasse stylize photo.jpg painting.jpg --mask face.png --invert-mask --feather 8
demitasse stylize photo.jpg painting.jpg --protect face.png --method neighbors
demitasse stylize --texture painting.jpg --seamless --size 640x480
demitasse stylize photos painting.jpg --config look.toml -o painted
"""
_FOR_A_STEP, _FOR_A_FOLDER = timedelta(minutes=30), timedelta(days=30)  # How long a rank waits for the others.


def _is_first_rank() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) < 2 or os.environ.get("RANK") == "0"


@contextmanager
def _running(patience: timedelta) -> Iterator[dict[str, Any]]:
    """Gives the arguments `on_step` and `distributed`."""
    with stoppable(_is_first_rank()) as check, progress_bar(_is_first_rank()) as show:
        from demitasse.style.tiling import ranks

        def on_step(step: "Step") -> None:
            check()
            show(step)

        with ranks.launched(patience) as distributed:
            yield {"on_step": on_step, "distributed": distributed}


def _announce(result: "Result") -> None:
    if result.path:
        width, height = result.image.size
        print(f"Saved {typer.format_filename(result.path)} ({width}×{height}, loss {result.loss:.4g})", flush=True)


def _announce_blend(styles: list[Path], options: StyleOptions) -> None:
    """A shell's `*` makes a blend of what was meant as many pictures."""
    from demitasse.style.io.folders import listed

    if len(styles) > 1 and len(options.mask) < 2 and _is_first_rank():
        advice = " For a picture from each painting, add --each; for many photographs, give their folder."
        print(f"Blending {len(styles)} paintings: {listed(styles)}.{'' if options.blend else advice}", file=sys.stderr)


def _paint(content: Path | None, styles: list[Path], output: Path | None, options: dict[str, Any]) -> None:
    from demitasse._support import images, saving

    wanted = output or Path(f"{content.stem[:30] if content else 'texture'}_{styles[0].stem[:30]}.png")
    if _is_first_rank():  # Before PyTorch is imported, which takes seconds.
        files.check_output(output or files.free_name(wanted), saving.FORMATS, images.files_of(content, *styles))
    with _running(_FOR_A_STEP) as running:
        result = demitasse.stylize(content, styles, output=wanted, replace=bool(output), **running, **options)
    _announce(result)


def _report(path: Path, outcome: "Outcome") -> None:
    if isinstance(outcome, FileExistsError):
        print(f"demitasse: {outcome}", file=sys.stderr)
    elif isinstance(outcome, Exception):
        print(f"demitasse: {typer.format_filename(path.name)} failed: {outcome}", file=sys.stderr)
    elif outcome:
        _announce(outcome)
    else:
        print(f"Skipped {typer.format_filename(path)}, which is done")


def _sum_up(failures: dict[Path, Exception], what: str) -> None:
    from demitasse.style.io.folders import listed

    stale = [path for path, error in failures.items() if isinstance(error, FileExistsError)]
    failed = [path for path, error in failures.items() if not isinstance(error, FileExistsError)]
    parts = [f"{len(failed)} of the {what} failed: {listed(failed)}"] if failed else []
    if stale:
        parts.append(f"{len(stale)} of the {what} had been painted otherwise: add --overwrite, or give another -o")
    if parts:
        raise InputError("; ".join(parts))


def _paint_folder(folder: Path, styles: list[Path], output: Path | None, options: dict[str, Any]) -> None:
    output = output or Path(f"{folder.resolve().name[:30]}_{styles[0].stem[:30]}")
    with _running(_FOR_A_FOLDER) as running:
        failures = demitasse.stylize_folder(folder, styles, output, on_photo=_report, **running, **options)
    _sum_up(failures, "photographs")


def _paint_each(content: Path | None, styles: list[Path], output: Path | None, options: dict[str, Any]) -> None:
    output = output or Path(f"{content.resolve().stem[:30] if content else 'texture'}_each")
    with _running(_FOR_A_FOLDER) as running:
        trials = demitasse.stylize_each(content, styles, output, on_picture=_report, **running, **options)
    for sheet in trials.sheets:
        print(f"Saved the contact sheet {typer.format_filename(sheet)}")
    _sum_up(trials.failures, "pictures")


@with_style_options()
def stylize(
    content: Annotated[Path, typer.Argument(metavar="PHOTOGRAPH", help="The photograph, or a folder of them.")],
    style: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PAINTINGS...", help="Paintings, or files from save-style. Several are blended."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .png, .jpg, .webp or .tif file, or a folder for many. By default, a new one here.",
        ),
    ] = None,
    each: Annotated[
        bool,
        typer.Option("--each", help="Paint a picture for each painting, or each in a folder, and a contact sheet."),
    ] = False,
    texture: Annotated[
        bool, typer.Option("--texture", help="Paint without a photograph: all pictures are paintings.")
    ] = False,
    format: Annotated[
        str | None, typer.Option(metavar="png|jpg|webp|tif", help="Of the pictures in a folder.  [default: png]")
    ] = None,
    **options: Any,
) -> None:
    """Paint a photograph in the style of a painting. After Ctrl-C, the same command goes on from where it was."""
    from demitasse.style.io import presets

    photo, styles = None if texture else content, [content] * texture + (style or [])
    if not styles:
        raise typer.BadParameter("give a painting after the photograph", param_hint="PAINTINGS")
    resolved = presets.resolve((), options, 1 if each else len(styles))
    is_many = each or bool(photo and photo.is_dir())
    if not each and (folder := next(filter(Path.is_dir, styles), None)):
        raise InputError(f"{str(folder)!r} is a folder: to try each painting in it, add --each")
    if format and not is_many:
        raise InputError("--format is for a folder or --each: for one picture, the output's ending gives the format")
    with compiling_meanwhile(resolved) if _is_first_rank() else nullcontext():
        if each:
            return _paint_each(photo, styles, output, options | {"format": format or "png"})
        _announce_blend(styles, resolved)
        if photo and is_many:
            return _paint_folder(photo, styles, output, options | {"format": format or "png"})
        return _paint(photo, styles, output, options)
