"""Reading a picture's file, within limits, and saying what is wrong with one."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from demitasse._support.errors import InputError
from demitasse._support.files import unreadable

MOST_PIXELS = 1_000_000_000
MOST_DECODED_PIXELS = 400_000_000  # Only JPEG can be decoded reduced.
# Many are TIFFs, of which Pillow would give the thumbnail.
_RAW = {".3fr", ".arw", ".cr2", ".cr3", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"}
_ANIMATED = "GIF", "PNG", "WEBP", "AVIF", "FLI"  # Other formats' further frames are pages, layers or previews.
# Measured: the most memory for each pixel, from decoding to resizing.
_BYTES_PER_PIXEL = {"JPEG": 10, "MPO": 10, "GIF": 14, "PNG": 15, "TIFF": 15, "WEBP": 15, "AVIF": 15, "HEIF": 15}
_OTHER_BYTES_PER_PIXEL = 24
_limit_lock = threading.RLock()


def endings() -> set[str]:
    """Those of the files that open as pictures."""
    kinds = Image.registered_extensions()
    stubs = "BUFR", "GRIB", "HDF5", "MPEG"  # Pillow only recognises them.
    return {e for e, kind in kinds.items() if kind in Image.OPEN and kind not in stubs} | {
        ".heic",
        ".heif",
        ".hif",
    }


def is_animation(image: Image.Image) -> bool:
    return image.format in _ANIMATED and getattr(image, "is_animated", False)


@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Pillow's limit, a global, would refuse large scans that we decode reduced."""
    with _limit_lock:
        previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        import pillow_heif  # Only now, as it changes Pillow for the whole program.

        pillow_heif.register_heif_opener()
        return Image.open(path)


@contextmanager
def opened(path: Path, name: str) -> Iterator[Image.Image]:
    """With only its header read. Errors of decoding within the block name the picture too."""
    if path.suffix.lower() in _RAW:
        raise InputError(f"{name} is a camera's RAW file: export it as a TIFF or a JPEG")
    try:
        with _own_pixel_limit(), _open(path) as image:
            yield image
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is not a picture in a format that can be read, such as JPEG, PNG, HEIC, or TIFF of 8 or 16 bits"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise unreadable(path, name, error) from None
        raise InputError(f"{name} is damaged or cut short: {error}") from None


def check_room(size: tuple[int, int], need: float, room: float, name: str) -> None:
    if need > room:
        raise InputError(
            f"{name} is {size[0]}×{size[1]}, and needs about {(need - room) / 1e9 + 0.05:.1f} GB more memory to open"
            " than the run may take: save a smaller copy, or allow more memory"
        )


def reduce(image: Image.Image, least: tuple[int, int], name: str, room: float = math.inf) -> None:
    """Have it decoded no larger than is needed for `least`. Raises unless that fits the limits, and `room` bytes."""
    size = image.size
    image.draft(None, least)
    most = MOST_PIXELS if image.size != size else MOST_DECODED_PIXELS
    if math.prod(size) > most:
        raise InputError(f"{name} is {size[0]}×{size[1]}, past the limit of {most // 10**6} megapixels")
    need = math.prod(image.size) * _BYTES_PER_PIXEL.get(image.format or "", _OTHER_BYTES_PER_PIXEL)
    if image.info.get("progressive"):  # All of its coefficients are held at once.
        need += 2 * len(image.getbands()) * math.prod(size)
    check_room(size, need, room, name)
