"""What a picture is painted over: the photograph, the masks and the start."""

import math

import torch
from PIL import Image, ImageChops
from torch import Tensor

from demitasse._support import images
from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse.options import LARGEST_SIZE, StyleOptions
from demitasse.style.io import colours
from demitasse.style.io.colours import Size

_NOISE = 0.2  # The range of a noisy start, about middle grey.


def check_side(size: Size, name: str, at: int, least: int) -> None:
    if min(size) < least:
        raise InputError(
            f"{name} would be {size[0]}×{size[1]} at size {at}, but the smallest side is {least} px:"
            f" use a size of {math.ceil(at * least / max(min(size) - 0.5, 0.5))} or more"
        )


def long_side(source: Source, role: str, options: StyleOptions) -> int:
    """That of the picture to be painted. Only a file's header is read."""
    if isinstance(options.size, int):
        return options.size
    width, height = images.size_of(source, role)
    if max(width, height) > LARGEST_SIZE:
        raise InputError(
            f"{images.describe(source, role)} is {width}×{height}, past the limit of {LARGEST_SIZE} px a side"
        )
    return max(width, height)


class Canvas:
    """The optimiser works on an image that shows where the masks cover the photograph."""

    def __init__(self, content: Source | None, size: Size, options: StyleOptions, device: torch.device) -> None:
        """`size` is that of the picture, if there is no photograph to give its sides their order."""
        self._options, self._device = options, device
        self.photo = None if content is None else images.open_picture(content, max(size), "content")
        self.size = self.photo.size if self.photo else size
        if options.colors != "style" and not self.photo:
            raise InputError(f"colors={options.colors!r} needs a photograph")
        self.masks = [self._mask(source) for source in options.mask]
        self.start_side = max(images.size_of(options.init, "start")) if options.has_start_picture else None
        self.start_picture = (
            self._fitting(options.init, "start", min(self.start_side, max(size))) if self.start_side else None
        )

    def _fitting(self, source: Source, role: str, side: int) -> Image.Image:
        image = images.open_picture(source, side, role)
        (width, height), (own_width, own_height) = self.size, image.size
        if abs(own_width * height - own_height * width) > 0.02 * own_width * height + width + height:
            raise InputError(
                f"{images.describe(source, role)} has the proportions {own_width}×{own_height},"
                f" but the picture is {width}×{height}"
            )
        return image

    def _mask(self, source: Source) -> Image.Image:
        """White counts, as far as it is opaque. A mask drawn in black on nothing counts by its opacity alone."""
        image = self._fitting(source, "mask", max(self.size)).resize(self.size)
        if image.mode == "RGB":
            return image.convert("L")
        shown = ImageChops.multiply(image.convert("L"), image.getchannel("A"))
        return shown if shown.getbbox() else image.getchannel("A")

    def reduced(self, reduction: int) -> Size:
        return colours.reduced(self.size, reduction)

    def content(self, size: Size) -> Tensor | None:
        return colours.colours_and_alpha(self.photo, size, self._device)[0] if self.photo else None

    def mask_tensors(self, size: Size) -> list[Tensor]:
        return [colours.as_tensor(mask, size, self._device) for mask in self.masks]

    def cover(self, size: Size) -> Tensor | None:
        """How far the image hides the photograph, unless it does so everywhere."""
        cover = sum(self.mask_tensors(size)) if self.photo else 0
        return cover.clamp_(max=1) if isinstance(cover, Tensor) and cover.min() < 1 else None

    def start(self, size: Size) -> Tensor:
        generator = torch.Generator().manual_seed(self._options.seed)
        noise = torch.rand(1, 3, size[1], size[0], generator=generator, dtype=torch.float32, device="cpu")
        noise = noise.sub_(0.5).to(self._device)
        picture = self.start_picture or (self.photo if self._options.init == "content" else None)
        if picture is None:
            return noise.mul_(_NOISE).add_(0.5)
        # Less than half a level: a flat area has the same gradient everywhere, and would stay flat.
        return noise.div_(256).add_(colours.colours_and_alpha(picture, size, self._device)[0]).clamp_(0, 1)

    def finished(self, image: Tensor) -> Tensor:
        """The picture at its final size."""
        x, cover = colours.resized(image, self.size), self.cover(self.size)
        if (cover is not None or self._options.colors == "keep") and (photo := self.content(self.size)) is not None:
            x = x if cover is None else torch.lerp(photo, x, cover)
            x = colours.with_luminance(photo, x) if self._options.colors == "keep" else x
        return x

    @property
    def alpha(self) -> Image.Image | None:
        return self.photo.getchannel("A") if self.photo and self.photo.mode == "RGBA" else None
