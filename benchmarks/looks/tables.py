"""The tables and the contact sheets of the look."""

import statistics

from PIL import Image, ImageDraw

from benchmarks.report import OURS, fill, mean, table
from benchmarks.style.release import RELEASE

_FORMATS = {
    "style left": ".3f",
    "style left at 512 px": ".3f",
    "likeness": ".2f",
    "stray colour": ".1f",
    "seconds": ".0f",
}
_SIDE, _CAPTION = 512, 20


def _overall(rows, name):
    if name == "likeness":
        return f"**{statistics.mean(row[OURS][name] - row[RELEASE][name] for row in rows):+.3f}**"
    return f"**{mean([row[OURS][name] / row[RELEASE][name] for row in rows])}**"


def _compared(rows):
    forms = {name: form for name, form in _FORMATS.items() if name in rows[0][OURS]}
    lines = [
        [row["pair"], *(f"{row[RELEASE][name]:{form}} → {row[OURS][name]:{form}}" for name, form in forms.items())]
        for row in rows
    ]
    return table(["pair", *forms], [*lines, ["**mean**", *(_overall(rows, name) for name in forms)]])


def _print(run):
    small = run["release at 512 px"]
    return (
        f"{run['seconds']:.0f} s, with a peak of {run['memory'] / 1e9:.2f} GB. That is {run['seconds'] / small:.1f}×"
        f" the {small:.0f} s that {RELEASE} takes for the same photograph at 512 px."
    )


def _seamless(rows):
    lines = [[row["painting"], row["size"], *(f"{ratio:.2f}×" for ratio in row["joins"])] for row in rows]
    return table(["painting", "size", "top to bottom", "left to right"], lines)


def write(data):
    parts = {name: rows for name, rows in data.items() if name != "machine"}
    sections = {
        name: {"seamless": _seamless, "print": _print}.get(name, _compared)(rows) for name, rows in parts.items()
    }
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
