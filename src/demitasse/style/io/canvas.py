"""What a picture is painted over: the photograph, the masks and the start."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from demitasse._support import deep, images
from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse._support.metadata import Dpi
from demitasse.options import LARGEST_SIZE, StyleOptions
from demitasse.style.io import colours, masks
from demitasse.style.io.colours import Size

_NOISE = 0.2  # The range of a noisy start, about middle grey.


class Proportions(NamedTuple):
    name: str
    size: Size
    scale: float = 1.0  # Its long side over the picture's.


def check_sides(pictures: Sequence[Proportions], size: int, least: int) -> None:
    """Raise if a side would be under `least` px, with a size at which none of the pictures' is."""
    for name, own, scale in pictures:
        width, height = images.fitted(own, round(size * scale))
        if min(width, height) < least:
            enough = max(math.ceil((least * max(p.size) / min(p.size) + 0.5) / p.scale) for p in pictures)
            is_possible = all(enough * max(p.scale, 1) <= LARGEST_SIZE for p in pictures)
            advice = f"use a size of {enough} or more" if is_possible else "crop it to less of a strip"
            raise InputError(
                f"{name} would be {width}×{height} at size {size}, but the smallest side is {least} px: {advice}"
            )


def long_side(picture: Proportions, options: StyleOptions) -> int:
    """That of the picture to be painted from it."""
    if isinstance(options.size, int):
        return options.size
    width, height = picture.size
    if max(width, height) > LARGEST_SIZE:
        raise InputError(f"{picture.name} is {width}×{height}, past the limit of {LARGEST_SIZE} px a side")
    return max(width, height)


def check_photograph(content: Source, options: StyleOptions) -> None:
    """From its header, so that a bad file is found before the backbone is downloaded."""
    header, name = images.header_of(content, "content"), images.describe(content, "content")
    long_side(Proportions(name, header.size), options)
    if header.is_animation:
        raise InputError(f"{name} is an animation, and only stills are painted: save one frame, or all into a folder")


class Canvas:
    """The optimiser works on an image that shows where the masks cover the photograph."""

    def __init__(
        self, content: Source | None, size: Size, options: StyleOptions, device: torch.device, room: float
    ) -> None:
        """`size` is that of the picture, if there is no photograph to give its sides their order.

        `room` is the memory for decoding a file, in bytes.
        """
        self._options, self._device, self._room = options, device, room
        self.photo = None if content is None else images.open_picture(content, max(size), "content", room)
        self.size = self.photo.size if self.photo else size
        self._deep = None if content is None else deep.open_deep(content, self.size, "content", room)
        self.dpi = self._dpi(content)
        if options.colors != "style" and not self.photo:
            raise InputError(f"colors={options.colors!r} needs a photograph")
        self.masks = [self._mask(source) for source in options.mask]
        self.start_side = max(images.size_of(options.init, "start")) if options.has_start_picture else None
        self.start_picture = (
            self._fitting(options.init, "start", min(self.start_side, max(size))) if self.start_side else None
        )

    def _dpi(self, content: Source | None) -> Dpi | None:
        """By default, that at which the picture prints as large as the photograph."""
        if self._options.dpi:
            return self._options.dpi, self._options.dpi
        if content is None or not (header := images.header_of(content, "content")).dpi:
            return None
        scale = max(self.size) / max(header.size)
        return header.dpi[0] * scale, header.dpi[1] * scale

    @property
    def deep_bytes(self) -> int:
        """The memory of a photograph of more than 8 bits; 0 for any other."""
        return 0 if self._deep is None else self._deep.nbytes

    @property
    def _exact_photo(self) -> Image.Image | deep.Deep | None:
        return self.photo if self._deep is None else self._deep

    def _fitting(self, source: Source, role: str, side: int) -> Image.Image:
        image = images.open_picture(source, side, role, self._room)
        (width, height), (own_width, own_height) = self.size, image.size
        if abs(own_width * height - own_height * width) > 0.02 * own_width * height + width + height:
            raise InputError(
                f"{images.describe(source, role)} has the proportions {own_width}×{own_height},"
                f" but the picture is {width}×{height}"
            )
        return image

    def _mask(self, source: Source) -> Image.Image:
        image = self._fitting(source, "mask", max(self.size)).resize(self.size)
        return masks.cover_of(image, max(self.size) / max(images.size_of(source, "mask")), self._options)

    def reduced(self, reduction: int) -> Size:
        return colours.reduced(self.size, reduction)

    def content(self, size: Size) -> Tensor | None:
        photo = self._exact_photo
        return None if photo is None else colours.colours_and_alpha(photo, size, self._device)[0]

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
        picture = self.start_picture or (self._exact_photo if self._options.init == "content" else None)
        if picture is None:
            return noise.mul_(_NOISE).add_(0.5)
        # Less than half a level: a flat area has the same gradient everywhere, and would stay flat.
        return noise.div_(256).add_(colours.colours_and_alpha(picture, size, self._device)[0]).clamp_(0, 1)

    def finished(self, image: Tensor) -> Tensor:
        """The picture at its final size, with the photograph's transparency as a fourth channel if it has any."""
        x, cover = colours.resized(image, self.size), self.cover(self.size)
        if (cover is not None or self._options.colors == "keep") and (photo := self.content(self.size)) is not None:
            x = x if cover is None else torch.lerp(photo, x, cover)
            x = colours.with_luminance(photo, x) if self._options.colors == "keep" else x
        if self._deep is not None and self._deep.shape[2] == 4:
            return torch.cat([x, colours.as_tensor(self._deep[..., 3:], self.size, self._device)], 1)
        if self.photo and self.photo.mode == "RGBA":
            return torch.cat([x, colours.as_tensor(self.photo.getchannel("A"), self.size, self._device)], 1)
        return x
