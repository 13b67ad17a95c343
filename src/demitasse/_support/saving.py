"""Writing a picture."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demitasse._support.files import check_output, replacing

if TYPE_CHECKING:
    from torch import Tensor

_JPEG = "JPEG", {"quality": 95, "subsampling": 0}
FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": ("WEBP", {"quality": 95}),
    ".tif": ("TIFF", {}),
    ".tiff": ("TIFF", {}),
}


def levels(x: "Tensor", bits: int) -> NDArray[Any]:
    """`(1, 3, H, W)` in [0, 1] as `(H, W, 3)` whole numbers."""
    planes = [(plane * (2**bits - 1)).round_().numpy(force=True).astype(f"uint{bits}") for plane in x[0]]
    return np.stack(planes, -1)


def _write_tiff(file: BinaryIO, image: Image.Image, exact: Callable[[], "Tensor"] | None) -> None:
    """Pillow has no colour in 16 bits. What a caller has drawn on `image` since it was made from `exact` stays."""
    import tifffile

    pixels = np.asarray(image).astype(np.uint16) * 257
    if exact and (x := exact()).shape[2:] == pixels.shape[:2]:
        np.copyto(pixels[..., :3], levels(x, 16), where=levels(x, 8) == np.asarray(image)[..., :3])
    extra = ["unassalpha"] if image.mode == "RGBA" else []
    tifffile.imwrite(
        file, pixels, photometric="rgb", extrasamples=extra, compression="zlib", predictor=True, metadata=None
    )


def save(image: Image.Image, path: Path, inputs: Iterable[Path], exact: Callable[[], "Tensor"] | None = None) -> None:
    """`exact` gives the colours before they were rounded to 8 bits."""
    check_output(path, FORMATS, inputs)
    kind, settings = FORMATS[path.suffix.lower()]
    if kind == "JPEG" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    with replacing(path) as file:
        _write_tiff(file, image, exact) if kind == "TIFF" else image.save(file, kind, **settings)


def free_name(wanted: Path) -> Path:
    """`wanted`, or if that is taken, the same with a number added."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))


def save_as_new(write: Callable[[Path], None], wanted: Path) -> Path:
    """Save under a free name, replacing nothing. Gives the path."""
    while True:
        with contextlib.suppress(FileExistsError):
            (path := free_name(wanted)).touch(exist_ok=False)  # Claims the name against another run.
            break
    try:
        write(path)
    except BaseException:
        path.unlink()
        raise
    return path
