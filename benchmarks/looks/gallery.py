"""Paints the pictures of the README and the guide: `python -m benchmarks.looks.gallery [NAME ...]`.

The guide's commands are read from its own captions, so that each picture is what its caption says.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.looks import pairs
from benchmarks.report import DOCS

GALLERY = {
    "gallery-portrait": ("astronaut", "night_cafe"),
    "gallery-temple": ("temple", "great_wave"),
    "gallery-cat": ("cat", "woman_with_a_hat"),
    "gallery-rocket": ("rocket", "the_scream"),
}
SHEET = "shipwreck", "starry_night", "the_scream", "woman_with_a_hat"


def _stylize(*arguments):
    subprocess.run([sys.executable, "-m", "demitasse", "stylize", *map(str, arguments)], cwd=pairs.EXAMPLES, check=True)


def _painted(folder, *arguments):
    _stylize(*arguments, "-o", folder / "painted.png")
    return Image.open(folder / "painted.png").convert("RGB")


def _with_inputs(folder, names):
    """The photograph above the painting, beside the picture."""
    inputs = pairs.photograph(names[0]), pairs.painting(names[1])
    picture = _painted(folder, *inputs)
    width, height = picture.width // 2, picture.height // 2
    whole = Image.new("RGB", (width + 4 + picture.width, picture.height), "white")
    for path, top in zip(inputs, (0, picture.height - height + 2), strict=True):
        whole.paste(ImageOps.fit(Image.open(path), (width, height - 2), Image.Resampling.LANCZOS), (0, top))
    whole.paste(picture, (width + 4, 0))
    return whole


def _of_the_guide(folder, caption):
    words = [pairs.painting(Path(word).stem) if word == "the_scream.jpg" else word for word in caption.split()]
    picture = _painted(folder, *words)
    return Image.fromarray(np.tile(picture, (2, 2, 1))) if "--seamless" in words else picture


def _sheet(folder, names):
    _stylize("coffee.png", *map(pairs.painting, names), "--each", "--size", 384, "-o", folder / "each")
    return Image.open(folder / "each/coffee-sheet.jpg")


def _captions():
    rows = re.findall(r"(?m)^(\| !\[.*)\n(\| `.*)", (DOCS / "style-transfer.md").read_text())
    for pictures, captions in rows:
        yield from zip(re.findall(r"images/(.*?)\.jpg", pictures), re.findall("`(.*?)`", captions), strict=True)


def main(names):
    jobs = {name: (_with_inputs, pair) for name, pair in GALLERY.items()} | {"sheet": (_sheet, SHEET)}
    jobs |= {name: (_of_the_guide, caption) for name, caption in _captions()}
    with tempfile.TemporaryDirectory() as folder:
        for name in names or jobs:
            make, what = jobs[name]
            make(Path(folder), what).save(DOCS / f"images/{name}.jpg", quality=88, subsampling=0, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1:])
