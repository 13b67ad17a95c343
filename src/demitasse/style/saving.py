"""Writing the finished picture."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from demitasse.files import check_output, replacing

_JPEG = "JPEG", {"quality": 95, "subsampling": 0}
_TIFF = "TIFF", {"compression": "tiff_deflate"}
FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": ("WEBP", {"quality": 95}),
    ".tif": _TIFF,
    ".tiff": _TIFF,
}


def save(image: Image.Image, path: Path, inputs: Iterable[Path]) -> None:
    check_output(path, FORMATS, inputs)
    kind, settings = FORMATS[path.suffix.lower()]
    if kind == "JPEG" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    with replacing(path) as file:
        image.save(file, kind, **settings)


def free_name(wanted: Path) -> Path:
    """`wanted`, or if that is taken, the same with a number added."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))


def save_as_new(image: Image.Image, wanted: Path) -> Path:
    """Save under a free name, replacing nothing. Gives the path."""
    while True:
        with contextlib.suppress(FileExistsError):
            (path := free_name(wanted)).touch(exist_ok=False)  # Claims the name against another run.
            break
    try:
        save(image, path, ())
    except BaseException:
        path.unlink()
        raise
    return path
