"""Writing a picture, tagged as sRGB."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin

from demitasse._support import files, metadata

if TYPE_CHECKING:
    from torch import Tensor

_PNG_HEADER = 33  # The bytes of the signature and of the first chunk.
_DPI_RANGE = 0.1, 65535  # What all the formats can hold.


@dataclass(frozen=True)
class Output:
    image: Image.Image
    note: str | None = None
    dpi: metadata.Dpi | None = None
    exact: Callable[[], "Tensor"] | None = None  # Gives the values before they were rounded to 8 bits.
    is_deep: bool = False  # Whether a PNG is to have 16 bits, as a TIFF always has.


def levels(x: "Tensor", bits: int) -> NDArray[Any]:
    """`(1, C, H, W)` in [0, 1] as `(H, W, C)` whole numbers."""
    planes = [(plane * (2**bits - 1)).round_().numpy(force=True).astype(f"uint{bits}") for plane in x[0]]
    return np.stack(planes, -1)


def _sixteen_bits(output: Output) -> NDArray[np.uint16]:
    """What a caller has drawn on the image since it was made stays."""
    shown = np.asarray(output.image)
    pixels = shown.astype(np.uint16) * np.uint16(257)
    if output.exact and (x := output.exact()).shape[2:] == pixels.shape[:2]:
        for channel in range(min(x.shape[1], pixels.shape[2])):
            plane = x[:, channel : channel + 1]
            is_untouched = levels(plane, 8)[..., 0] == shown[..., channel]
            np.copyto(pixels[..., channel], levels(plane, 16)[..., 0], where=is_untouched)
    return pixels


def _dpi(output: Output) -> metadata.Dpi | None:
    return output.dpi if output.dpi and all(_DPI_RANGE[0] <= dpi <= _DPI_RANGE[1] for dpi in output.dpi) else None


def _tags(output: Output) -> dict[str, Any]:
    """For JPEG, whose own resolution is a whole number, and for WebP, which has none."""
    tags: dict[str, Any] = {"icc_profile": metadata.srgb_profile()}
    if output.note:
        tags["xmp"] = metadata.xmp_with(output.note)
    if dpi := _dpi(output):
        tags |= {"dpi": dpi, "exif": metadata.exif_with(dpi)}
    return tags


def _write_jpeg(file: BinaryIO, output: Output) -> None:
    image = output.image
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(file, "JPEG", quality=95, subsampling=0, **_tags(output))


def _write_webp(file: BinaryIO, output: Output) -> None:
    output.image.save(file, "WEBP", quality=95, **_tags(output))


def _write_png(file: BinaryIO, output: Output) -> None:
    texts = PngImagePlugin.PngInfo()
    if output.note:
        texts.add_itxt("XML:com.adobe.xmp", metadata.xmp_with(output.note))
    tags: dict[str, Any] = {"icc_profile": metadata.srgb_profile(), "dpi": _dpi(output), "pnginfo": texts}
    if not output.is_deep:
        output.image.save(file, "PNG", **tags)
        return
    import imagecodecs

    # Pillow has no colour in 16 bits, and imagecodecs no tags: so these are taken from a picture of one pixel.
    Image.new("RGB", (1, 1)).save(dot := io.BytesIO(), "PNG", **tags)
    chunks = dot.getvalue()[_PNG_HEADER : dot.getvalue().rindex(b"IDAT") - 4]
    encoded = memoryview(imagecodecs.png_encode(_sixteen_bits(output)))
    file.writelines([encoded[:_PNG_HEADER], chunks, encoded[_PNG_HEADER:]])


def _write_tiff(file: BinaryIO, output: Output) -> None:
    import tifffile

    xmp = metadata.xmp_with(output.note) if output.note else b""
    tifffile.imwrite(
        file,
        _sixteen_bits(output),
        photometric="rgb",
        extrasamples=["unassalpha"] if output.image.mode == "RGBA" else [],
        compression="zlib",
        predictor=True,
        metadata=None,
        resolution=_dpi(output),
        iccprofile=metadata.srgb_profile(),
        extratags=[(ExifTags.Base.XMLPacket, "B", len(xmp), xmp, True)] if xmp else [],
    )


FORMATS = {
    ".png": _write_png,
    ".jpg": _write_jpeg,
    ".jpeg": _write_jpeg,
    ".webp": _write_webp,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
}


def save(output: Output, path: Path, inputs: Iterable[Path] = (), replace: bool = True) -> Path:
    """In the format of the name's ending. Without `replace`, a name that is taken gets a number. Gives the path."""
    files.check_output(path if replace else files.free_name(path), FORMATS, inputs)
    write = FORMATS[path.suffix.lower()]
    if not replace:
        return files.write_new(path, lambda file: write(file, output))
    with files.replacing(path) as file:
        write(file, output)
    return path
