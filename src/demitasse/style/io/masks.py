"""Where a mask says to paint."""

import functools
from collections.abc import Sequence

from PIL import Image, ImageChops, ImageFilter

_NEAR = 16  # Levels that count as black, as white, or as transparent.
_SOFTNESS = 0.01  # Of the long side.


def _is_cut_out(brightness: Image.Image, alpha: Image.Image) -> bool:
    """Whether it lies on a transparent ground, and is not itself a drawing in black and white."""
    if sum(alpha.histogram()[:_NEAR]) < 0.01 * alpha.width * alpha.height:
        return False
    visible = brightness.histogram(alpha.point(lambda level: 255 * (level >= _NEAR)))
    black, white = sum(visible[:_NEAR]), sum(visible[-_NEAR:])
    return not (min(black, white) > 0.01 * sum(visible) and black + white > 0.9 * sum(visible))


def _drawn(image: Image.Image) -> Image.Image:
    """White counts, as far as it is opaque. A cut-out, of any colours, counts by its opacity alone."""
    brightness = image.convert("L")
    if image.mode == "RGB":
        return brightness
    alpha = image.getchannel("A")
    shown = ImageChops.multiply(brightness, alpha)
    return alpha if _is_cut_out(brightness, alpha) or not shown.getbbox() else shown


def cover_of(mask: Image.Image, is_inverted: bool, feather: float) -> Image.Image:
    """From RGB or RGBA to grey."""
    cover = ImageChops.invert(_drawn(mask)) if is_inverted else _drawn(mask)
    return cover.filter(ImageFilter.GaussianBlur(feather)) if feather else cover


def protection(covers: Sequence[Image.Image]) -> Image.Image | None:
    """All that any of them covers, with a soft edge, so that it does not look pasted in."""
    if not covers:
        return None
    union = functools.reduce(ImageChops.lighter, covers)
    return union.filter(ImageFilter.GaussianBlur(_SOFTNESS * max(union.size)))
