"""Opening a picture as a viewer shows it: upright, in sRGB, with its transparency."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from demitasse._support.errors import InputError

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]

MOST_PIXELS = 1_000_000_000
MOST_DECODED_PIXELS = 400_000_000  # Only JPEG can be decoded reduced.
_limit_lock = threading.Lock()


def _file_of(source: object) -> Path | None:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", None)
    return Path(name) if name else None


def files_of(*sources: object) -> tuple[Path, ...]:
    return tuple(file.absolute() for file in map(_file_of, sources) if file)


def fitted(size: tuple[int, int], long_side: int | None) -> tuple[int, int]:
    """`size` scaled to a long side, if one is given."""
    if long_side is None:
        return size
    width, height = (max(round(side * long_side / max(size)), 1) for side in size)
    return width, height


@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Pillow's limit, a global, would refuse large scans that we decode reduced."""
    with _limit_lock:
        previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Image.Image]:
    try:
        with _own_pixel_limit(), Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        raise InputError(f"{name} is not a picture in a format that can be read") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise type(error)(f"{name} cannot be opened: {error.strerror.lower()}") from None
        raise InputError(f"{name} is damaged or cut short: {error}") from None


def _decode(path: Path, long_side: int | None, name: str) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, perhaps reduced, and its full size."""
    with _opened(path, name) as image:
        size = image.size
        image.draft(None, fitted(size, long_side and 2 * long_side))
        most = MOST_PIXELS if image.size != size else MOST_DECODED_PIXELS
        if size[0] * size[1] <= most:
            ImageOps.exif_transpose(image, in_place=True)
            return image, size
    raise InputError(f"{name} is {size[0]}×{size[1]}, past the limit of {most // 10**6} megapixels")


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
        return image.convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("L" if image.mode == "1" else "RGB")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            assert converted
            return converted
        except ImageCms.PyCMSError:  # Viewers ignore a profile that is broken, or for other channels.
            pass
    return image.convert("RGB")


def describe(source: object, role: str) -> str:
    """How messages name a picture."""
    file = _file_of(source)
    return f"the {role} picture {str(file)!r}" if file else f"the {role} picture"


def open_picture(source: Source, long_side: int | None, role: str) -> Image.Image:
    """An RGB picture with the given long side or else its own, or an RGBA one if any of it is transparent."""
    name = describe(source, role)
    if isinstance(source, str | os.PathLike):
        image, full = _decode(Path(source), long_side, name)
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
    # Pillow weights colours by their alpha here, so hidden ones do not bleed.
    small = _eight_bit(image, name).resize(fitted(upright, long_side), Image.Resampling.LANCZOS, reducing_gap=3)
    alpha = small.getchannel("A") if small.mode.endswith("A") else None
    picture = _to_srgb(small.convert(small.mode.removesuffix("A")), image.info.get("icc_profile"))
    if alpha and alpha.getextrema() != (255, 255):
        picture.putalpha(alpha)
    picture.info.clear()
    return picture


def size_of(source: Source, role: str) -> tuple[int, int]:
    """The width and height, as they are stored. Of a file, only the header is read."""
    if isinstance(source, str | os.PathLike):
        with _opened(Path(source), describe(source, role)) as image:
            return image.size
    return (
        source.size if isinstance(source, Image.Image) and min(source.size) else open_picture(source, None, role).size
    )
