"""The functions that users call."""

import dataclasses
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from PIL import Image

from demitasse._support import images, saving
from demitasse._support.errors import MISTAKES, InputError
from demitasse._support.files import check_output
from demitasse._support.images import Source
from demitasse.options import File, StyleKeywords, StyleOptions, as_list
from demitasse.style.device import choose_device, choose_type, repeatable
from demitasse.style.features import encoder
from demitasse.style.io import canvas, styles
from demitasse.style.io.results import Result, Step
from demitasse.style.io.styles import StyleSet
from demitasse.style.pyramid import Pyramid
from demitasse.style.run import run
from demitasse.style.stylizer import Stylizer
from demitasse.style.tiling.memory_plan import budget
from demitasse.style.tiling.ranks import Ranks

Styles = Source | Sequence[Source]
OnStep = Callable[[Step], object] | None


@contextmanager
def _prepared(style: Styles, options: StyleOptions, on_step: OnStep = None) -> Iterator[tuple[Stylizer, StyleSet]]:
    if on_step is not None and not callable(on_step):
        raise TypeError(f"on_step must be a function, got {on_step!r}")
    device = choose_device(options)
    with repeatable(device):
        style_set = StyleSet(as_list(style), options)
        yield Stylizer(encoder.load(options, device), options, choose_type(options, device)), style_set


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
    """Paint `content` in the manner of `style`, or of a list of styles; with no content, make a texture.

    A picture is a path, a PIL image, or an array of shape `(H, W[, C])`; a style can also be a file from `save_style`.
    The options are the fields of `demitasse.options.StyleOptions`, and `on_step` gets a `Step` after each evaluation.
    With `output`, the picture is saved there, or without `replace` under a free name like it, and checkpoints are kept
    beside it. With `distributed`, all processes of the default group call this alike, and share the tiles.
    """
    settings, ranks = StyleOptions(*values, **options), _ranks(distributed)
    path = None if output is None else Path(output)
    if path is None and (settings.resume or settings.save_every):
        raise InputError("resume and save_every need an output, beside which their files are")
    if content is not None:
        canvas.long_side(content, "content", settings)
    with _prepared(style, settings, on_step) as (stylizer, style_set):
        if path and ranks.own == 0:
            check_output(
                path if replace else saving.free_name(path), saving.FORMATS, style_set.inputs + images.files_of(content)
            )
        return run(Pyramid(stylizer, style_set, content, ranks), path, on_step, replace)


def _photographs(folder: Path, output: Path, ending: str) -> dict[Path, Path]:
    """Each with its output. Those that differ only in their endings keep these in their names."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{str(folder)!r} is not a folder")
    if output.exists() and (not output.is_dir() or output.samefile(folder)):
        raise InputError(f"the output {str(output)!r} must be a folder, and not that of the photographs")
    endings = {e for e, kind in Image.registered_extensions().items() if kind in Image.OPEN} | {".heic", ".heif"}
    found = sorted(p for p in folder.iterdir() if p.suffix.lower() in endings and not (p.name[0] == "." or p.is_dir()))
    if not found:
        raise InputError(f"the folder {str(folder)!r} has no pictures")
    stems = Counter(path.stem.casefold() for path in found) + Counter(path.name.casefold() for path in found)
    return {path: output / ((path.name if stems[path.stem.casefold()] > 1 else path.stem) + ending) for path in found}


def stylize_folder(
    folder: File,
    style: Styles,
    output: File,
    *values: Any,
    format: str = "png",
    distributed: bool = False,
    on_step: OnStep = None,
    on_photo: Callable[[Path, Result | Exception | None], object] | None = None,
    **options: Unpack[StyleKeywords],
) -> dict[Path, Exception]:
    """Paint each photograph of a folder into the folder `output`, unless it is there. Gives those that failed.

    `on_photo` gets each one's path, and its `Result`, its error, or None if it was there already. With `distributed`,
    the processes of the default group share the photographs. The other arguments are those of `stylize`.
    """
    settings, ranks, ending = StyleOptions(*values, **options), _ranks(distributed), f".{format.lower().lstrip('.')}"
    if ending not in saving.FORMATS:
        raise InputError(f"format must be one of {', '.join(name[1:] for name in saving.FORMATS)}, got {format!r}")
    jobs, failures = _photographs(Path(folder), Path(output), ending), dict[Path, Exception]()
    with _prepared(style, settings, on_step) as (stylizer, style_set):
        if isinstance(settings.size, int):
            style_set.opened(settings.size, stylizer.encoder)  # A bad style is no fault of a photograph.
        Path(output).mkdir(exist_ok=True)
        for photo, path in ranks.share(list(jobs.items())):
            outcome: Result | Exception | None = None
            try:
                if not path.exists():
                    check_output(path, saving.FORMATS, ())
                    outcome = run(Pyramid(stylizer, style_set, photo, Ranks()), path, on_step)
            except MISTAKES as error:
                failures[photo] = outcome = error.with_traceback(None)
            if on_photo:
                on_photo(photo, outcome)
    return {photo: error for own in ranks.gather(failures) for photo, error in own.items()}


def save_style(style: Source, output: File, *values: Any, **options: Unpack[StyleKeywords]) -> None:
    """Save a painting's statistics as a `.safetensors` file, which stands in for it in runs with the same options.

    Those that matter are the size, `style_scale`, `style_layers`, the backbone and `pooling`.
    """
    settings = StyleOptions(*values, **options)
    settings = dataclasses.replace(settings, content_layers=settings.style_layers)  # A Caffe net has no default.
    with _prepared(style, settings) as (stylizer, style_set):
        check_output(Path(output), [styles.ENDING], style_set.inputs)
        painting = styles.Painting(style, canvas.long_side(style, "style", settings), settings, stylizer.encoder)
        pixels = math.prod(painting.size)
        plan = stylizer.memory_plan(budget(settings, stylizer.device), 1, pixels)
        painting.save(Path(output), stylizer.tiled_encoder(plan, pixels, Ranks()), settings)


def _spell_out_options(function: Callable[..., Any]) -> None:
    """Show the options in `help` and to editors that inspect the function."""
    own, options = inspect.signature(function), inspect.signature(StyleOptions).parameters.values()
    first, last = (
        [p for p in own.parameters.values() if p.kind == kind]
        for kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    )
    vars(function)["__signature__"] = own.replace(parameters=[*first, *options, *last])


for _function in (stylize, stylize_folder, save_style):
    _spell_out_options(_function)
