"""Runs a pyramid to its end, with the files that go with it: checkpoints, frames and the picture."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from demitasse._support import saving
from demitasse.options import StyleOptions
from demitasse.style.checkpoint import Progress, Run
from demitasse.style.io.results import Result, Step
from demitasse.style.io.run_files import RunFiles
from demitasse.style.io.styles import digest
from demitasse.style.pyramid import Pyramid

# The options that leave the picture as it is, or that count through what they name.
_INCIDENTAL = ("device", "max_memory", "resume", "checkpoint_every", "save_every", "backbone_weights")


def _describe(pyramid: Pyramid) -> Run:
    """All that the picture depends on, but for rounding."""
    canvas, options = pyramid.canvas, pyramid.stylizer.options
    about = {f.name: getattr(options, f.name) for f in dataclasses.fields(options) if f.name not in _INCIDENTAL}
    about |= {
        "size": canvas.size,
        "backbone": pyramid.stylizer.encoder.backbone.fingerprint(),
        "content": canvas.photo and digest(canvas.photo),
        "style": [style.fingerprint for style in pyramid.styles],
        "mask": list(map(digest, canvas.masks)),
        "init": digest(canvas.start_picture) if canvas.start_picture else options.init,
    }
    # Defaults are left out, so that an option that is added later does not change the description.
    usual = vars(StyleOptions())
    return {name: repr(value) for name, value in about.items() if name not in usual or value != usual[name]}


def _resume(pyramid: Pyramid, files: RunFiles | None) -> None:
    if earlier := pyramid.ranks.gather(files and files.earlier())[0]:
        progress = Progress.of(earlier, pyramid.stylizer.device)
        progress.budget = min(progress.budget, pyramid.progress.budget)  # The same tiles, if they still fit.
        pyramid.progress = progress


def run(
    pyramid: Pyramid, output: Path | None, on_step: Callable[[Step], object] | None, replaces: bool = True
) -> Result:
    """Unless it `replaces` the output, a name that is taken gets a number."""
    path = output if pyramid.ranks.own == 0 else None
    files = None
    if path:
        files = RunFiles(
            path, _describe(pyramid), pyramid.stylizer.options, path if replaces else saving.free_name(path)
        )
    _resume(pyramid, files)
    try:
        with contextlib.closing(pyramid.steps()) as steps:
            for step in steps:
                if files:
                    files.note(pyramid.progress, step)
                if on_step:
                    on_step(step)
    except (KeyboardInterrupt, ConnectionError):
        if files and (state := pyramid.progress.state) and state.losses and state.is_whole:
            files.keep(pyramid.progress, pyramid.step_of(state))
        raise
    if path and replaces:
        step.save(path)
    elif path:
        path = saving.save_as_new(step.save, path)
    if files:
        files.clear()
    return Result.of(step, pyramid.final_loss(step), path)
