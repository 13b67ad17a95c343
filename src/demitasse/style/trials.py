"""Each photograph in each painting: the jobs, and the contact sheet of their pictures."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from demitasse._support.errors import InputError
from demitasse.options import File, StyleOptions, as_list
from demitasse.style.batch import Job
from demitasse.style.io import canvas, contact_sheet, folders, saved_style
from demitasse.style.io.contact_sheet import Cell
from demitasse.style.io.styles import StyleSet


class Trials(NamedTuple):
    sheets: list[Path]  # The contact sheet, or several for very many pictures.
    failures: dict[Path, Exception]  # By the picture that was to be painted.


class Pairs:
    """They go painting by painting, so that each one's statistics are taken once."""

    def __init__(self, content: Path | None, styles: Sequence[File], output: Path, options: StyleOptions) -> None:
        folders.check_output_folder(output)
        if content and not content.is_dir():
            canvas.check_photograph(content, options)
        photos = folders.expanded(as_list(content), output)
        paintings = folders.expanded(styles, output, [saved_style.ENDING])
        if not paintings:
            raise InputError("a style is needed")
        if content is None:
            canvas.check_texture(options)
        if len(options.blend or ()) > 1 or len(options.mask) > 1:
            raise InputError("each picture has one painting, so there can be no blend, and only one mask")
        self.inputs, self._output, self._options = photos + paintings, output, options
        self._pairs = [(photo, painting) for painting in paintings for photo in (photos if content else [content])]
        self._stems = folders.stems(photos) | folders.stems(paintings)
        self._sheet = output / f"{folders.shortened(content.resolve().stem) if content else folders.TEXTURE}-sheet.jpg"

    def jobs(self, ending: str) -> list[Job]:
        style_set = functools.lru_cache(1)(lambda painting: StyleSet([painting], self._options))
        return [
            Job(photo, functools.partial(style_set, painting), self._output / (name + ending))
            for (photo, painting), name in zip(self._pairs, folders.joined(self._pairs, self._stems), strict=True)
        ]

    def write_sheets(self, ends: Sequence[Path | Exception], room: float) -> list[Path]:
        """From each job's picture or error. Another machine's pictures may not be here."""
        cells = [
            Cell(end, painting, self._stems[painting], photo.name if photo else "")
            for (photo, painting), end in zip(self._pairs, ends, strict=True)
            if isinstance(end, Path) and end.exists()
        ]
        return contact_sheet.write(cells, self._sheet, self.inputs, room) if cells else []
