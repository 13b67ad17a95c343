"""Many pictures into one folder. Their own settings tell those that are done from those that are stale."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from demitasse._support import decoding, files, images, saving
from demitasse._support.errors import MISTAKES, InputError
from demitasse.style import run
from demitasse.style.io import settings
from demitasse.style.io.results import Result
from demitasse.style.io.run_files import prefix_of
from demitasse.style.io.settings import Settings
from demitasse.style.io.styles import StyleSet
from demitasse.style.pyramid import Pyramid, settings_of
from demitasse.style.stylizer import Stylizer
from demitasse.style.tiling.memory_plan import decoding_room
from demitasse.style.tiling.ranks import Ranks

Outcome = Result | Exception | None  # None for a picture that was done already.
_log = logging.getLogger(__name__)
_IN_WORDS = {"content": "photograph", "style": "painting", "init": "start"}


class Job(NamedTuple):
    photo: Path | None
    style_set: Callable[[], StyleSet]  # Called in the job's turn, so that a bad painting fails only its own jobs.
    output: Path


def _has_same_pixels(photo: Path | None, found: Settings, size: images.Wanted, room: float) -> bool:
    """A rating or a keyword changes a photograph's file, and not its picture."""
    return photo is not None and images.digest(images.open_picture(photo, size, "content", room)) == found.pixels


def _is_done(stylizer: Stylizer, job: Job) -> bool:
    """Raises for a picture that is stale, unless it is to be overwritten."""
    path, overwrite = job.output, stylizer.options.overwrite
    if not path.exists() or not path.stat().st_size:
        return False
    try:
        with decoding.opened(path, "") as image:
            size = image.size
            image.load()  # A copy may have been cut short.
        found = settings.read(path)
    except settings.NewerSettings:
        found = None
    except InputError:
        if overwrite:
            return False
        raise FileExistsError(f"{str(path)!r} is there, but damaged: add --overwrite to paint it again") from None
    if found is None:
        if not overwrite:
            _log.info(f"{str(path)!r} has no settings that can be read, and counts as done; --overwrite replaces it")
        return not overwrite
    wanted, room = settings_of(stylizer, job.style_set(), job.photo), decoding_room(stylizer.options, stylizer.device)
    differing = [_IN_WORDS.get(name, name) for name in found.differences(wanted)]
    if differing == ["photograph"] and _has_same_pixels(
        job.photo, found, stylizer.options.exact_size or max(size), room
    ):
        differing = []
    if not differing and found.kind == settings.FINISHED:
        return True
    if overwrite:
        return False
    fault = f"was painted with other settings ({', '.join(differing)})" if differing else "is unfinished"
    raise FileExistsError(f"{str(path)!r} {fault}: add --overwrite to paint it again")


def _paint(
    stylizer: Stylizer, job: Job, place: str, has_run_files: bool, inputs: Sequence[Path], on_step: run.OnStep
) -> Outcome:
    style_set = job.style_set()
    if _is_done(stylizer, job):
        if has_run_files:  # A kill may have come between saving the picture and deleting these.
            run.files_of(Pyramid(stylizer, style_set, job.photo, Ranks()), job.output).clear()
        return None
    _log.info(f"Painting {job.output.name!r}, {place}")
    files.check_output(job.output, saving.FORMATS, (*inputs, *style_set.inputs))
    pyramid = Pyramid(stylizer, style_set, job.photo, Ranks())
    run_files = run.files_of(pyramid, job.output)
    run.resume(pyramid, run_files)
    return run.run(pyramid, run_files, on_step)


def paint_all(
    stylizer: Stylizer,
    jobs: Sequence[Job],
    inputs: Sequence[Path],
    ranks: Ranks,
    on_step: run.OnStep,
    on_job: Callable[[Job, Outcome], object],
) -> list[Path | Exception]:
    """Gives each job's picture or error. No output replaces one of the `inputs`."""
    files.make_folder(folder := jobs[0].output.parent)
    prefixes = {path.stem[:-8] for path in folder.glob("*.unfinished-*")}
    ended: dict[int, Path | Exception] = {}
    for number, job in ranks.share(list(enumerate(jobs))):
        try:
            outcome = _paint(
                stylizer, job, f"{number + 1} of {len(jobs)}", prefix_of(job.output) in prefixes, inputs, on_step
            )
        except MISTAKES as error:
            outcome = error.with_traceback(None)
        ended[number] = outcome if isinstance(outcome, Exception) else (outcome and outcome.path) or job.output
        on_job(job, outcome)
        del outcome  # Its pictures would count against the next one's memory.
    everyones = {number: end for own in ranks.gather(ended) for number, end in own.items()}
    return [everyones[number] for number in range(len(jobs))]
