"""The functions that users call."""

import dataclasses
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from demitasse import pictures
from demitasse.files import check_output
from demitasse.options import File, StyleOptions, as_list
from demitasse.pictures import Source
from demitasse.style import canvas, hardware, saving, styles
from demitasse.style.objective import Work
from demitasse.style.ranks import Ranks
from demitasse.style.results import Result, Step
from demitasse.style.studio import Studio
from demitasse.style.tiles import Tiling
from demitasse.style.transfer import Transfer

Styles = Source | Sequence[Source]
OnStep = Callable[[Step], object] | None


@contextmanager
def _opened_studio(style: Styles, options: StyleOptions, on_step: OnStep = None) -> Iterator[Studio]:
    if on_step is not None and not callable(on_step):
        raise TypeError(f"on_step must be a function, got {on_step!r}")
    device = hardware.choose_device(options)
    with hardware.repeatable(device):
        yield Studio(as_list(style), options, device)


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
    **options: Any,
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
        raise ValueError("resume and save_every need an output, beside which their files are")
    if content is not None:
        canvas.long_side(content, "content", settings)
    with _opened_studio(style, settings, on_step) as studio:
        if path and ranks.own == 0:
            check_output(
                path if replace else saving.free_name(path), saving.FORMATS, studio.inputs + pictures.files_of(content)
            )
        return Transfer(studio, content, ranks).run(path, on_step, replace)


def _photographs(folder: Path, output: Path, ending: str) -> dict[Path, Path]:
    """Each with its output. Those that differ only in their endings keep these in their names."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{str(folder)!r} is not a folder")
    if output.exists() and (not output.is_dir() or output.samefile(folder)):
        raise ValueError(f"the output {str(output)!r} must be a folder, and not that of the photographs")
    endings = {e for e, kind in Image.registered_extensions().items() if kind in Image.OPEN} | {".heic", ".heif"}
    found = sorted(p for p in folder.iterdir() if p.suffix.lower() in endings and not (p.name[0] == "." or p.is_dir()))
    if not found:
        raise ValueError(f"the folder {str(folder)!r} has no pictures")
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
    **options: Any,
) -> dict[Path, Exception]:
    """Paint each photograph of a folder into the folder `output`, unless it is there. Gives those that failed.

    `on_photo` gets each one's path, and its `Result`, its error, or None if it was there already. With `distributed`,
    the processes of the default group share the photographs. The other arguments are those of `stylize`.
    """
    settings, ranks, ending = StyleOptions(*values, **options), _ranks(distributed), f".{format.lower().lstrip('.')}"
    if ending not in saving.FORMATS:
        raise ValueError(f"format must be one of {', '.join(name[1:] for name in saving.FORMATS)}, got {format!r}")
    jobs, failures = _photographs(Path(folder), Path(output), ending), dict[Path, Exception]()
    with _opened_studio(style, settings, on_step) as studio:
        if isinstance(settings.size, int):
            studio.styles(settings.size)  # A bad style is no fault of a photograph.
        Path(output).mkdir(exist_ok=True)
        for photo, path in ranks.share(list(jobs.items())):
            outcome: Result | Exception | None = None
            try:
                if not path.exists():
                    check_output(path, saving.FORMATS, ())
                    outcome = Transfer(studio, photo, Ranks()).run(path, on_step)
            except (ValueError, TypeError, OSError) as error:
                failures[photo] = outcome = error.with_traceback(None)
            if on_photo:
                on_photo(photo, outcome)
    return {photo: error for own in ranks.gather(failures) for photo, error in own.items()}


def save_style(style: Source, output: File, *values: Any, **options: Any) -> None:
    """Save a painting's statistics as a `.safetensors` file, which stands in for it in runs with the same options.

    Those that matter are the size, `style_scale`, `style_layers`, the backbone and `pooling`.
    """
    settings = StyleOptions(*values, **options)
    settings = dataclasses.replace(settings, content_layers=settings.style_layers)  # A Caffe net has no default.
    with _opened_studio(style, settings) as studio:
        check_output(Path(output), [styles.ENDING], studio.inputs)
        size, encoder = canvas.long_side(style, "style", settings), studio.encoder.as_type(studio.dtype)
        painting = styles.Painting(style, size, settings, encoder)
        room = hardware.room(hardware.budget(settings, studio.device), 1, encoder, settings, math.prod(painting.size))
        painting.save(Path(output), Work(encoder, Tiling(encoder.stride, encoder.margin, room.tile_pixels)), settings)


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
