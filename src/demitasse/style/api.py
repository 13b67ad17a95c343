"""The functions that users call."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from demitasse._support import files, images, saving
from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse.options import File, StyleKeywords, StyleOptions, as_list
from demitasse.style import batch, run
from demitasse.style.batch import Job, Outcome
from demitasse.style.device import repeatable
from demitasse.style.io import canvas, folders, presets, saved_style
from demitasse.style.io.results import Result
from demitasse.style.io.styles import Painting, StyleSet
from demitasse.style.placement import load_stylizer
from demitasse.style.pyramid import Pyramid
from demitasse.style.run import OnStep
from demitasse.style.signatures import spell_out_options
from demitasse.style.stylizer import Stylizer
from demitasse.style.tiling.memory_plan import budget, decoding_room
from demitasse.style.tiling.ranks import Ranks
from demitasse.style.trials import Pairs, Trials

Styles = Source | Sequence[Source]
OnOutcome = Callable[[Path, Outcome], object] | None


@contextmanager
def _stylizer(options: StyleOptions, ranks: Ranks, on_step: OnStep = None) -> Iterator[Stylizer]:
    if on_step is not None and not callable(on_step):
        raise TypeError(f"on_step must be a function, got {on_step!r}")
    stylizer = load_stylizer(options, ranks)
    with repeatable(stylizer.device):
        yield stylizer


def _ranks(distributed: bool) -> Ranks:
    return Ranks.of_group() if distributed else Ranks()


def stylize(
    content: Source | None,
    style: Styles,
    *values: Any,
    output: File | None = None,
    replace: bool = True,
    distributed: bool = False,
    on_step: OnStep = None,
    **options: Unpack[StyleKeywords],
) -> Result:
    """Paint `content` in the manner of `style`, or of a blend of a list of styles; with no content, make a texture.

    A picture is a path, a PIL image, or an array of shape `(H, W[, C])`; a style can also be a file from `save_style`.
    The `Result` has `image`, `loss`, `path` and `save`.

    output: Where to save the picture. Checkpoints are kept beside it.
    replace: Whether the finished picture replaces a file of that name. If not, the name gets a number.
    distributed: All processes of the default group call this alike, and share the tiles.
    on_step: A function that gets a `Step` after each evaluation.
    """
    settings, ranks = presets.resolve(values, options, len(as_list(style))), _ranks(distributed)
    if output is None and (settings.resume or settings.save_every):
        raise InputError("resume and save_every need an output, beside which their files are")
    canvas.check_photograph(content, settings)
    style_set = StyleSet(as_list(style), settings)
    path = Path(output) if output is not None and ranks.own == 0 else None
    if path:
        inputs = style_set.inputs + images.files_of(content)
        files.check_output(path if replace else files.free_name(path), saving.FORMATS, inputs)
    with _stylizer(settings, ranks, on_step) as stylizer:
        pyramid = Pyramid(stylizer, style_set, content, ranks)
        run_files = run.files_of(pyramid, path, replace) if path else None
        if not run.resume(pyramid, run_files) and settings.resume and path:
            warnings.warn(f"there is no checkpoint beside {str(path)!r}, so this starts afresh", stacklevel=2)
        return run.run(pyramid, run_files, on_step)


def stylize_folder(
    folder: File,
    style: Styles,
    output: File,
    *values: Any,
    format: str = "png",
    distributed: bool = False,
    on_step: OnStep = None,
    on_photo: OnOutcome = None,
    **options: Unpack[StyleKeywords],
) -> dict[Path, Exception]:
    """Paint each photograph of a folder into the folder `output`, unless it is done. Gives those that failed.

    One whose picture is there with other settings fails with `FileExistsError`, unless `overwrite` is set.

    format: The pictures' ending: png, jpg, webp or tif.
    distributed: The processes of the default group share the photographs.
    on_step: A function that gets a `Step` after each evaluation.
    on_photo: A function that gets each one's path, and its `Result`, its error, or None if it was done already.
    """
    settings, ranks = presets.resolve(values, options, len(as_list(style))), _ranks(distributed)
    ending, output = folders.ending_of(format), Path(output)
    folders.check_output_folder(output)
    photos, style_set = folders.pictures_in(Path(folder), output), StyleSet(as_list(style), settings)
    jobs = [Job(photo, lambda: style_set, output / (stem + ending)) for photo, stem in folders.stems(photos).items()]

    def on_job(job: Job, outcome: Outcome) -> None:
        if on_photo and job.photo:
            on_photo(job.photo, outcome)

    with _stylizer(settings, ranks, on_step) as stylizer:
        if settings.long_side:
            style_set.opened(settings.long_side, stylizer.encoder)  # A bad style is no fault of a photograph.
        ends = batch.paint_all(stylizer, jobs, photos, ranks, on_step, on_job)
    return {photo: end for photo, end in zip(photos, ends, strict=True) if isinstance(end, Exception)}


def stylize_each(
    content: File | None,
    styles: File | Sequence[File],
    output: File,
    *values: Any,
    format: str = "png",
    distributed: bool = False,
    on_step: OnStep = None,
    on_picture: OnOutcome = None,
    **options: Unpack[StyleKeywords],
) -> Trials:
    """Paint a photograph, or a folder of them, in each of the styles, or of the folders of them. Adds a contact sheet.

    The pictures go into the folder `output` as PHOTOGRAPH_PAINTING, and are done or stale as in `stylize_folder`.
    The result has `sheets` and `failures`.

    format: The pictures' ending: png, jpg, webp or tif.
    distributed: The processes of the default group share the pictures.
    on_step: A function that gets a `Step` after each evaluation.
    on_picture: A function that gets each picture's path, and its `Result`, its error, or None if it was done already.
    """
    settings, ranks = presets.resolve(values, options, 1), _ranks(distributed)
    pairs = Pairs(None if content is None else Path(content), as_list(styles), Path(output), settings)
    jobs = pairs.jobs(folders.ending_of(format))

    def on_job(job: Job, outcome: Outcome) -> None:
        if on_picture:
            on_picture(job.output, outcome)

    with _stylizer(settings, ranks, on_step) as stylizer:
        ends = batch.paint_all(stylizer, jobs, pairs.inputs, ranks, on_step, on_job)
    sheets = pairs.write_sheets(ends, decoding_room(settings, stylizer.device)) if ranks.own == 0 else []
    return Trials(sheets, {job.output: end for job, end in zip(jobs, ends, strict=True) if isinstance(end, Exception)})


def save_style(style: Source, output: File, *values: Any, **options: Unpack[StyleKeywords]) -> None:
    """Save a painting and its statistics as a `.safetensors` file, which stands in for it at any size.

    Those serve float32 runs with the same size, `style_scale`, `style_layers`, backbone, `pooling` and `padding`.
    """
    settings = presets.resolve(values, options, 1)
    # A Caffe net has no default content layer.
    settings = dataclasses.replace(settings, content_layers=settings.style_layers, blend=None, mask=None, protect=None)
    style_set = StyleSet([style], settings)
    if saved_style.is_saved(style):
        raise InputError(f"{str(style)!r} is a saved style already: give the painting")
    size = canvas.long_side(style_set.proportions[0], settings)
    files.check_output(Path(output), [saved_style.ENDING], style_set.inputs)
    with _stylizer(settings, Ranks()) as stylizer:
        (painting,) = style_set.opened(size, stylizer.encoder)
        assert isinstance(painting, Painting)
        pixels = math.prod(painting.size)
        encoder = stylizer.encoder
        plan = stylizer.memory_plan(encoder, budget(settings, stylizer.device), painting.size, pixels)
        painting.save(Path(output), stylizer.tiled_encoder(encoder, plan, pixels, Ranks()), settings)


for _function in (stylize, stylize_folder, stylize_each, save_style):
    spell_out_options(_function)
