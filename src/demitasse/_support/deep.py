"""Pictures of more than 8 bits a channel, as arrays of uint16. Pillow reads their colours as 8 bits."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from demitasse._support import decoding, images, profiles

Deep = NDArray[np.uint16]  # (H, W, channels). Of 2 or 4 channels, the last is alpha.

_WHITE = 65535
_BYTES_PER_PIXEL = 28  # Measured: the most memory, from decoding to resizing.


def _as_deep(values: NDArray[Any]) -> Deep | None:
    """Floats go from 0 to 1."""
    if values.dtype.kind == "f":
        values = np.rint(values.astype(np.float32).clip(0, 1) * _WHITE)
    return np.atleast_3d(values.astype(np.uint16, copy=False)) if values.itemsize > 1 else None


def _has_deep_colours(image: Image.Image) -> bool:
    """Of a file that is not decoded yet."""
    if image.format == "PNG":
        return image.mode[0] == "R" and ";16" in str(getattr(image, "tile", ""))
    if image.format == "TIFF":
        return image.mode[0] == "R" and 16 in np.ravel(image.getexif().get(ExifTags.Base.BitsPerSample, 8))
    return image.format == "HEIF" and image.info["bit_depth"] > 8


def _read_tiff(path: Path, channels: int) -> Deep:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        values: Deep = np.moveaxis(page.asarray(), page.axes.index("S"), -1)[..., :channels]
        if channels == 4 and tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples[:1]:
            for colour in range(3):
                values[..., colour] = _divided(values[..., colour].astype(np.float32), values[..., 3])
    return values


def _read_colours(path: Path, image: Image.Image) -> Deep | None:
    if image.format == "TIFF":
        return _read_tiff(path, len(image.mode))
    if image.format == "PNG":
        import imagecodecs

        return _as_deep(imagecodecs.png_decode(path.read_bytes()))
    import pillow_heif

    return _as_deep(np.asarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False)))


def _read_grey(image: Image.Image) -> Deep | None:
    grey = _as_deep(np.asarray(image))
    if grey is None or "transparency" not in image.info:
        return grey
    return np.dstack([grey, (grey != image.info["transparency"]) * np.uint16(_WHITE)])


def _upright(values: Deep, orientation: int) -> Deep:
    def turned(plane: NDArray[Any]) -> NDArray[Any]:
        image = Image.fromarray(plane)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        return np.asarray(ImageOps.exif_transpose(image))

    return values if orientation == 1 else np.dstack([turned(plane) for plane in np.moveaxis(values, 2, 0)])


def _read(source: images.Source, name: str, room: float) -> tuple[Deep | None, bytes | None]:
    """The upright values, and their profile."""
    if isinstance(source, Image.Image):
        is_deep = source.mode[0] in "IF"
        return _read_grey(ImageOps.exif_transpose(source)) if is_deep else None, profiles.profile_of(source, name)
    if not isinstance(source, str | os.PathLike):
        return _as_deep(np.asarray(source)), None
    with decoding.opened(Path(source), name) as image:
        if not (image.mode[0] in "IF" or _has_deep_colours(image)):
            return None, None
        decoding.check_room(image.size, math.prod(image.size) * _BYTES_PER_PIXEL, room, name)
        if image.mode[0] in "IF":
            return _read(image, name, room)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        values = _read_colours(Path(source), image)
        return None if values is None else _upright(values, orientation), profiles.profile_of(image, name)


def _divided(weighted: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    """Colours that were multiplied by their alpha."""
    return np.rint(weighted * (np.float32(_WHITE) / np.maximum(alpha, 1, dtype=np.float32))).clip(0, _WHITE)


def resized(values: Deep, size: tuple[int, int]) -> Deep:
    """Colours count by their alpha, so that hidden ones do not bleed."""
    if values.shape[1::-1] == size:
        return values

    def plane(channel: int, weights: Any = 1) -> NDArray[Any]:
        image = Image.fromarray(np.multiply(values[..., channel], weights, dtype=np.float32))
        return np.asarray(image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3))

    channels = values.shape[2]
    if channels % 2:
        planes = [plane(channel) for channel in range(channels)]
    else:
        alpha, weights = plane(-1), values[..., -1] / np.float32(_WHITE)
        planes = [*(_divided(plane(channel, weights), alpha) for channel in range(channels - 1)), alpha]
    return np.dstack([np.rint(each.clip(0, _WHITE)).astype(np.uint16) for each in planes])


def open_deep(
    source: images.Source, size: tuple[int, int], role: str, room: float = math.inf, is_cropped: bool = False
) -> Deep | None:
    """What `images.open_picture` has opened at `size`, in 16 bits; or None, if 8 bits hold all of it."""
    values, profile = _read(source, images.describe(source, role), room)
    if values is None or not any((row % 257).any() for row in values):
        return None
    if values.shape[2] % 2 == 0 and values[..., -1].min() == _WHITE:
        values = values[..., :-1]
    if is_cropped:
        left, top, right, bottom = images.middle((values.shape[1], values.shape[0]), size)
        values = values[top:bottom, left:right]
    values = resized(values, size)
    colours, alpha = np.split(values, [1 if values.shape[2] < 3 else 3], 2)
    return np.dstack([profiles.deep_to_srgb(colours, profile), alpha])
