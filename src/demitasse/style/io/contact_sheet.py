"""Many pictures on one, each with its painting and their names under it."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from demitasse._support import images, saving
from demitasse._support.errors import MISTAKES
from demitasse.style.io import saved_style, settings
from demitasse.style.io.saved_style import SavedStyle

_SIDE, _GAP, _CAPTION = 384, 16, 56  # A picture's long side, the space around it, and the height of its caption.
_MOST_COLUMNS, _MOST_ROWS = 8, 10  # Further pictures go on further sheets.
_PAPER, _INK, _FAINT_INK = (34, 34, 34), (240, 240, 240), (170, 170, 170)
# Of macOS, Windows and Linux. Pillow's own font has few letters beyond English's.
_FONTS = "Arial Unicode.ttf", "msyh.ttc", "segoeui.ttf", "NotoSansCJK-Regular.ttc", "DejaVuSans.ttf"
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


class Cell(NamedTuple):
    picture: Path
    painting: Path
    title: str  # The painting's name.
    subtitle: str  # The photograph's.


def _font(size: int) -> Font:
    for name in _FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _shortened(text: str, font: Font, width: int) -> str:
    """The middle goes first, as names often differ only at their ends."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    forms = (f"{text[:kept]}...{text[-kept:]}" for kept in range(len(text) // 2, 0, -1))
    return next((form for form in (text, *forms) if font.getlength(form) <= width), "")


def _swatch(painting: Path, room: float) -> Image.Image | None:
    with contextlib.suppress(*MISTAKES):
        source = SavedStyle.read(painting).painting if saved_style.is_saved(painting) else painting
        return images.open_picture(source, _CAPTION - 8, "style", room) if source else None
    return None


def _paste(sheet: Image.Image, image: Image.Image, corner: tuple[int, int]) -> None:
    sheet.paste(image, corner, image if image.mode == "RGBA" else None)


def _drawn(cells: Sequence[Cell], columns: int, room: float) -> Image.Image:
    pictures = [images.open_picture(cell.picture, _SIDE, "painted", room) for cell in cells]
    swatches = {painting: _swatch(painting, room) for painting in {cell.painting for cell in cells}}
    width = max(_SIDE * 2 // 3, *(picture.width for picture in pictures))
    heights = [max(picture.height for picture in row) for row in itertools.batched(pictures, columns)]
    ends = list(itertools.accumulate(_GAP + height + _CAPTION + _GAP for height in heights))  # Of the rows.
    sheet = Image.new("RGB", (columns * (width + _GAP) + _GAP, ends[-1]), _PAPER)
    draw, fonts = ImageDraw.Draw(sheet), (_font(18), _font(14))
    for n, (cell, picture) in enumerate(zip(cells, pictures, strict=True)):
        left, bottom = _GAP + n % columns * (width + _GAP), ends[n // columns] - _GAP - _CAPTION
        _paste(sheet, picture, (left, bottom - picture.height))
        if swatch := swatches[cell.painting]:
            _paste(sheet, swatch, (left, bottom + 8))
        for text, font, below, ink in (cell.title, fonts[0], 8, _INK), (cell.subtitle, fonts[1], 32, _FAINT_INK):
            draw.text((left + _CAPTION, bottom + below), _shortened(text, font, width - _CAPTION), ink, font)
    return sheet


def write(cells: Sequence[Cell], wanted: Path, inputs: Collection[Path], room: float) -> list[Path]:
    """With a row for each photograph, if there are several and it has room. Only an earlier sheet is replaced."""
    cells = sorted(cells, key=lambda cell: cell.subtitle)
    paintings = len({cell.painting for cell in cells})
    has_rows = len(cells) > paintings > 1 and paintings <= _MOST_COLUMNS
    columns = paintings if has_rows else min(math.ceil(math.sqrt(len(cells))), _MOST_COLUMNS)
    shared = next(filter(None, (settings.read(cell.picture) for cell in cells)), None)
    note = dataclasses.replace(shared, kind=settings.SHEET, inputs={}, pixels=None).text() if shared else None
    paths = []
    for number, page in enumerate(itertools.batched(cells, columns * _MOST_ROWS), 1):
        name = wanted.with_stem(f"{wanted.stem}{number}") if number > 1 else wanted
        output = saving.Output(_drawn(page, columns, room), note)
        try:
            paths.append(saving.save(output, settings.name_for(settings.SHEET, name, inputs)))
        except PermissionError:  # A viewer holds the earlier one open.
            paths.append(saving.save(output, name, replace=False))
    return paths
