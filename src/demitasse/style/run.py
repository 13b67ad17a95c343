"""Runs a pyramid to its end, with the files that go with it: checkpoints, frames and the picture."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from demitasse._support.images import digest
from demitasse.options import FIRST_OBJECTIVE, StyleOptions
from demitasse.style.checkpoint import Progress, Run
from demitasse.style.io.results import Result, Step
from demitasse.style.io.run_files import INCIDENTAL, RunFiles
from demitasse.style.pyramid import Pyramid

OnStep = Callable[[Step], object] | None


def _describe(pyramid: Pyramid) -> Run:
    """All that the picture depends on, but for rounding."""
    canvas, options = pyramid.canvas, pyramid.stylizer.options
    about = {f.name: getattr(options, f.name) for f in dataclasses.fields(options) if f.name not in INCIDENTAL}
    about |= {
        "size": canvas.size,
        "backbone": pyramid.stylizer.encoder.backbone.fingerprint(),
        "content": canvas.photo and digest(canvas.photo),
        "style": [style.fingerprint for style in pyramid.styles],
        "mask": list(map(digest, canvas.masks)),
        "protect": [digest(canvas.protect)] if canvas.protect else [],
        "init": digest(canvas.start_picture) if canvas.start_picture else options.init,
    }
    # Defaults are left out, so that an option that is added later does not change the description. One of the loss
    # that was asked for stays, or a checkpoint from before that default would pass for this run's.
    asked = options.given & FIRST_OBJECTIVE.keys()
    usual = {name: value for name, value in vars(StyleOptions()).items() if name not in asked}
    return {name: repr(value) for name, value in about.items() if name not in usual or value != usual[name]}


def files_of(pyramid: Pyramid, output: Path, replaces: bool = True) -> RunFiles:
    usual = vars(StyleOptions()) | pyramid.stylizer.implied
    return RunFiles(output, _describe(pyramid), usual, pyramid.stylizer.options, pyramid.inputs, replaces)


def resume(pyramid: Pyramid, files: RunFiles | None) -> bool:
    """Whether there is a checkpoint, from which the pyramid then goes on."""
    if earlier := pyramid.ranks.gather(files and files.earlier())[0]:
        pyramid.go_on_from(Progress.of(earlier, pyramid.stylizer.device), earlier["objective"])
    return bool(earlier)


def run(pyramid: Pyramid, files: RunFiles | None, on_step: OnStep) -> Result:
    """An interrupt gets a note that says where the picture is."""
    step, path = None, None
    try:
        with contextlib.closing(pyramid.steps()) as steps:
            for step in steps:
                if files:
                    files.note(pyramid.progress, step)
                if on_step:
                    on_step(step)
        assert step
        path = files.finish(pyramid.progress, step) if files else None
        return Result.of(step, pyramid.final_loss(step), path)
    except (KeyboardInterrupt, ConnectionError) as error:
        if path:
            error.add_note(f"The picture was finished, and is saved as {str(path)!r}")
        elif files and step and (kept := files.keep(pyramid.progress, step)):
            goes_on = ". The same command goes on from there" if files.checkpoint.exists() else ""
            error.add_note(f"The best picture so far is {str(kept)!r}{goes_on}")
        raise
