"""Writing the finished picture."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from demitasse.files import replacing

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


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Raise unless a picture can be saved at `path` without replacing one of `inputs`."""
    name, folder = f"the output {str(path)!r}", path.resolve().parent
    if path.is_dir():
        raise IsADirectoryError(f"{name} is a folder: give a file name")
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"{name} must end in one of {', '.join(FORMATS)}")
    if not folder.is_dir():
        raise FileNotFoundError(f"{name} is in a folder that does not exist")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(f"{name} cannot be written: permission denied")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise ValueError(f"{name} is one of the inputs: choose another name")


def save(image: Image.Image, path: Path, inputs: Iterable[Path]) -> None:
    check_output(path, inputs)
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
