"""From a picture's own colour space to sRGB. Viewers ignore a profile that is broken, or for other channels."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from demitasse._support.errors import InputError
from demitasse._support.metadata import srgb_profile

# A HEIF file may name its colour space by the numbers of ITU-T H.273, in place of a profile.
_PRIMARIES = {9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)), 12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))}
_HDR_CURVES = 16, 18
_D65 = 0.3127, 0.3290


def profile_of(image: Image.Image, name: str) -> bytes | None:
    numbers = image.info.get("nclx_profile") or {}
    if numbers.get("transfer_characteristics") in _HDR_CURVES:
        raise InputError(f"{name} is in high dynamic range (PQ or HLG): export it in the standard range")
    if image.info.get("icc_profile") or numbers.get("color_primaries") not in _PRIMARIES:
        return image.info.get("icc_profile")
    import imagecodecs

    ramp = np.linspace(0, 1, 1024, dtype=np.float32)
    curve = np.where(ramp <= 0.04045, ramp / 12.92, ((ramp + 0.055) / 1.055) ** 2.4)  # sRGB's
    corners = [value for corner in _PRIMARIES[numbers["color_primaries"]] for value in (*corner, 1.0)]
    return imagecodecs.cms_profile("rgb", whitepoint=(*_D65, 1.0), primaries=corners, transferfunction=curve)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            assert converted
            return converted
        except ImageCms.PyCMSError:
            pass
    return image.convert("RGB")


def deep_to_srgb(pixels: NDArray[np.uint16], profile: bytes | None) -> NDArray[np.uint16]:
    """`(H, W, 1 or 3)` as `(H, W, 3)`. Profiles of sRGB differ in their rounding, which is to change no value."""
    is_grey = pixels.shape[2] == 1
    colours = np.moveaxis(np.mgrid[0:256:17, 0:256:17, 0:256:17], 0, -1).reshape(64, 64, 3).astype(np.uint8)
    probe = Image.fromarray(colours[..., 0] if is_grey else colours)
    if np.abs(np.asarray(to_srgb(probe, profile), int) - np.asarray(probe.convert("RGB"))).max() <= 1:
        return pixels.repeat(3, 2) if is_grey else pixels
    import imagecodecs

    values, space = (pixels[..., 0], "gray") if is_grey else (pixels, "rgb")
    return imagecodecs.cms_transform(
        np.ascontiguousarray(values), profile, srgb_profile(), colorspace=space, outcolorspace="rgb", planar=False
    )
