"""Opening a picture as a viewer shows it: upright, in sRGB, with its transparency."""

import hashlib
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from demitasse._support import decoding, metadata, profiles
from demitasse._support.errors import InputError

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]


def _file_of(source: object) -> Path | None:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", None)
    return Path(name) if name else None


def files_of(*sources: object) -> tuple[Path, ...]:
    return tuple(file.absolute() for file in map(_file_of, sources) if file)


Wanted = int | tuple[int, int] | None


def fitted(size: tuple[int, int], long_side: int | None) -> tuple[int, int]:
    """`size` scaled to a long side, if one is given."""
    if long_side is None:
        return size
    width, height = (max(round(side * long_side / max(size)), 1) for side in size)
    return width, height


def middle(own: tuple[int, int], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """The largest box with the proportions of `size` at the centre of a picture: its left, top, right and bottom."""
    scale = min(own[0] / size[0], own[1] / size[1])
    width, height = (max(round(side * scale), 1) for side in size)
    left, top = (own[0] - width) // 2, (own[1] - height) // 2
    return left, top, left + width, top + height


def _decode(path: Path, wanted: Wanted, name: str, room: float) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, perhaps reduced, and its full size."""
    with decoding.opened(path, name) as image:
        size = image.size
        # Enough to fill a width and height, whichever way it is turned.
        long_side = math.ceil(max(wanted) * max(size) / min(size)) if isinstance(wanted, tuple) else wanted
        decoding.reduce(image, fitted(size, long_side and 2 * long_side), name, room)
        ImageOps.exif_transpose(image, in_place=True)
        return image, size


def _to_bytes(array: NDArray[Any], name: str) -> NDArray[np.uint8]:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind not in "fb":
        raise TypeError(f"{name} must hold uint8, uint16 or floats, got {array.dtype}")
    # Resampling can overshoot a little; values far out are on another scale.
    if not (array.min() >= -0.25 and array.max() <= 1.25):
        raise InputError(f"{name} must hold floats from 0 to 1, got {array.min():g} to {array.max():g}")
    return np.rint(array.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)


def _from_array(array: NDArray[Any], name: str) -> Image.Image:
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))):
        raise InputError(f"{name} must have shape (height, width) or (height, width, 1 to 4), got {array.shape}")
    return Image.fromarray(_to_bytes(array[..., 0] if array.shape[2:] == (1,) else array, name))


def _eight_bit(image: Image.Image, name: str) -> Image.Image:
    """The picture in a mode that resizes well, with any transparency as a channel."""
    if image.mode[0] in "IF":
        values = np.asarray(image)
        if image.mode == "I" and not (values.min() >= 0 and values.max() <= 65535):
            raise InputError(f"{name} holds integers outside 0 to 65535, so its black and white are unknown")
        grey = Image.fromarray(_to_bytes(values if image.mode == "F" else values.astype(np.uint16), name))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        return grey
    if image.has_transparency_data:
        mode = "LA" if image.mode in ("1", "L", "LA", "La") else "RGBA"
        return image if image.mode == mode else image.convert(mode)
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("L" if image.mode == "1" else "RGB")


def describe(source: object, role: str) -> str:
    """How messages name a picture."""
    file = _file_of(source)
    return f"the {role} picture {str(file)!r}" if file else f"the {role} picture"


def open_picture(source: Source, wanted: Wanted, role: str, room: float = math.inf) -> Image.Image:
    """An RGB picture, or an RGBA one if any of it is transparent.

    `wanted` is its long side; or a width and height, which its `middle` fills; or None, for its own size.
    A file that would take more than `room` bytes of memory to decode is refused.
    """
    name = describe(source, role)
    if isinstance(source, str | os.PathLike):
        image, full = _decode(Path(source), wanted, name, room)
    elif isinstance(source, Image.Image):
        image, full = ImageOps.exif_transpose(source), source.size
        if not min(full):
            raise InputError(f"{name} is empty")
    elif hasattr(source, "__array__"):
        image = _from_array(np.asarray(source), name)
        full = image.size
    else:
        raise TypeError(f"{name} must be a path, a PIL image or an array, got {type(source).__name__}")
    upright = (max(full), min(full)) if image.width >= image.height else (min(full), max(full))
    size, box = (wanted, middle(image.size, wanted)) if isinstance(wanted, tuple) else (fitted(upright, wanted), None)
    # Pillow weights colours by their alpha here, so hidden ones do not bleed.
    small = _eight_bit(image, name).resize(size, Image.Resampling.LANCZOS, box, reducing_gap=3)
    alpha = small.getchannel("A") if small.mode.endswith("A") else None
    picture = profiles.to_srgb(small.convert(small.mode.removesuffix("A")), profiles.profile_of(image, name))
    if alpha and alpha.getextrema() != (255, 255):
        picture.putalpha(alpha)
    picture.info.clear()
    return picture


class Header(NamedTuple):
    size: tuple[int, int]  # As it is stored, which may be turned.
    dpi: metadata.Dpi | None = None
    is_animation: bool = False  # A PIL image is its current frame, and no animation.


def header_of(source: Source, role: str) -> Header:
    """A file is not decoded."""
    if isinstance(source, str | os.PathLike):
        with decoding.opened(Path(source), describe(source, role)) as image:
            return Header(image.size, metadata.dpi_of(image), decoding.is_animation(image))
    if isinstance(source, Image.Image) and min(source.size):
        return Header(source.size, metadata.dpi_of(source))
    return Header(open_picture(source, None, role).size)


def size_of(source: Source, role: str) -> tuple[int, int]:
    return header_of(source, role).size


def digest(source: Source) -> str:
    """The start of a SHA-256: of a file's bytes, which no change of decoder alters, or else of the pixels."""
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    if isinstance(source, Image.Image):
        form, pixels = f"{source.mode}{source.size}", source.tobytes() + bytes(source.getpalette() or ())
    else:
        array = np.asarray(source)
        form, pixels = f"{array.dtype}{array.shape}", array.tobytes()
    return hashlib.sha256(form.encode() + pixels).hexdigest()[:16]
