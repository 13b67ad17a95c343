"""The pictures that the tests paint."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

import demitasse as dt

EXAMPLES = Path(__file__).parent.parent / "examples"
CPU = torch.device("cpu")


def example(name, size):
    with Image.open(EXAMPLES / name) as image:
        return Image.fromarray(np.asarray(image.convert("RGB").resize(size, Image.Resampling.LANCZOS)))


PHOTO, PAINTING = example("coffee.png", (64, 43)), example("starry_night.jpg", (64, 51))


def tensor(image):
    return torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255


def paint(content=PHOTO, style=PAINTING, **options):
    return dt.stylize(content, style, **{"size": 64, "iterations": 4, "device": "cpu"} | options)


LEFT = np.tile(np.arange(64) < 32, (43, 1))
SHALLOW = {"content_layers": "relu2_2", "style_layers": "relu1_1,relu2_1"}
STORED = Path(__file__).parent / "data/stored"


def make_folder(folder):
    folder.mkdir()
    for name in ("a.png", "a.JPG", "c.webp"):
        PHOTO.save(folder / name)
    for name in ("b.jpg", "._a.png"):
        (folder / name).write_text("not a picture")


def names_in(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())
