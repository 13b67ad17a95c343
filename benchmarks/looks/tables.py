"""The tables and the contact sheets of the look."""

import statistics

from PIL import Image, ImageDraw

from benchmarks.report import OURS, fill, mean, table

RELEASE = "0.2.0"
_FORMATS = {"style left": ".3f", "likeness": ".2f", "stray colour": ".1f", "seconds": ".0f"}
_SIDE, _CAPTION = 512, 20


def _overall(rows, name):
    if name == "likeness":
        return f"**{statistics.mean(row[OURS][name] - row[RELEASE][name] for row in rows):+.3f}**"
    return f"**{mean([row[OURS][name] / row[RELEASE][name] for row in rows])}**"


def _compared(rows):
    lines = [
        [row["pair"], *(f"{row[RELEASE][name]:{form}} → {row[OURS][name]:{form}}" for name, form in _FORMATS.items())]
        for row in rows
    ]
    return table(["pair", *_FORMATS], [*lines, ["**mean**", *(_overall(rows, name) for name in _FORMATS)]])


def _seamless(rows):
    lines = [[row["painting"], row["size"], *(f"{ratio:.2f}×" for ratio in row["joins"])] for row in rows]
    return table(["painting", "size", "top to bottom", "left to right"], lines)


def write(data):
    parts = {name: rows for name, rows in data.items() if name != "machine"}
    sections = {name: (_seamless if name == "seamless" else _compared)(rows) for name, rows in parts.items()}
    fill("style-looks.md", machine=data["machine"], **sections)


def contact_sheet(rows, path):
    """From rows of captions and files. The pictures are at 100%."""
    sheet = Image.new("RGB", (len(rows[0]) * (_SIDE + 4), len(rows) * (_SIDE + _CAPTION)), "white")
    top = 0
    for row in rows:
        heights = []
        for column, (caption, file) in enumerate(row):
            picture = Image.open(file).convert("RGB")
            picture.thumbnail((_SIDE, _SIDE))
            sheet.paste(picture, (column * (_SIDE + 4), top + _CAPTION))
            ImageDraw.Draw(sheet).text((column * (_SIDE + 4), top + 4), caption, "black")
            heights.append(picture.height)
        top += max(heights) + _CAPTION
    sheet.crop((0, 0, sheet.width, top)).save(path)
