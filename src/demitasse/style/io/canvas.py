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
from demitasse.style import colours
from demitasse.style.colours import Moments
from demitasse.style.io import masks, tensors
from demitasse.style.io.tensors import Size

_NOISE = 0.2  # The range of a noisy start, about middle grey.
_GLANCE = 512  # A long side at which to see which way a picture is turned.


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
    if options.long_side:
        return options.long_side
    width, height = picture.size
    if max(width, height) > LARGEST_SIZE:
        raise InputError(f"{picture.name} is {width}×{height}, past the limit of {LARGEST_SIZE} px a side")
    return max(width, height)


def check_photograph(content: Source | None, options: StyleOptions) -> None:
    """From its header, so that a bad file is found before the backbone is downloaded."""
    if content is None:
        return check_texture(options)
    header, name = images.header_of(content, "content"), images.describe(content, "content")
    long_side(Proportions(name, header.size), options)
    if header.is_animation:
        raise InputError(f"{name} is an animation, and only stills are painted: save one frame, or all into a folder")


def check_texture(options: StyleOptions) -> None:
    """Raise for an option that needs a photograph."""
    needy = {
        f"colors={options.colors!r}": options.colors != "style",
        "method='neighbors'": options.method == "neighbors",
        "protect": bool(options.protect),
    }
    if name := next(filter(needy.get, needy), None):
        raise InputError(f"{name} needs a photograph")


def _are_alike(own: Size, size: Size) -> bool:
    """Whether two sizes have the same proportions, but for rounding."""
    return abs(own[0] * size[1] - own[1] * size[0]) <= 0.02 * own[0] * size[1] + size[0] + size[1]


class Canvas:
    """The optimiser works on an image that shows where the masks cover the photograph."""

    def __init__(
        self, content: Source | None, size: Size, options: StyleOptions, device: torch.device, room: float
    ) -> None:
        """`size` is that of the picture, if there is no photograph to give its sides their order.

        `room` is the memory for decoding a file, in bytes.
        """
        self._options, self._device, self._room = options, device, room
        self._is_cropped = options.exact_size is not None
        wanted = options.exact_size or max(size)
        self.photo = None if content is None else images.open_picture(content, wanted, "content", room)
        self.size = self.photo.size if self.photo else size
        self._deep = None if content is None else deep.open_deep(content, self.size, "content", room, self._is_cropped)
        self._proportions = [self.size]  # Those that a mask or a start may have.
        if self._is_cropped and (content is not None or options.has_start_picture):
            self._proportions.insert(0, self._upright(options.init if content is None else content, "content"))
        self.dpi = self._dpi(content)
        self.masks = [self._mask(source, "mask", options.invert_mask) for source in options.mask]
        self.protect = masks.protection([self._mask(source, "protect", False) for source in options.protect])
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
        scale = self._scale(content, "content")
        return header.dpi[0] * scale, header.dpi[1] * scale

    @property
    def deep_bytes(self) -> int:
        """The memory of a photograph of more than 8 bits; 0 for any other."""
        return 0 if self._deep is None else self._deep.nbytes

    @property
    def _exact_photo(self) -> Image.Image | deep.Deep | None:
        return self.photo if self._deep is None else self._deep

    def _upright(self, source: Source, role: str) -> Size:
        """A picture's size as it is shown, which its header may have turned."""
        short, long = sorted(images.size_of(source, role))
        small = images.open_picture(source, min(long, _GLANCE), role, self._room)
        return (long, short) if small.width >= small.height else (short, long)

    def _scale(self, source: Source, role: str) -> float:
        """The picture's pixels for each of the source's."""
        if not self._is_cropped:
            return max(self.size) / max(images.size_of(source, role))
        width, height = self._upright(source, role)
        return max(self.size[0] / width, self.size[1] / height)

    def _fitting(self, source: Source, role: str, side: int) -> Image.Image:
        """A picture that lies over the photograph, and is cropped with it."""
        wanted = images.fitted(self.size, side) if self._is_cropped else side
        image = images.open_picture(source, wanted, role, self._room)
        own = self._upright(source, role) if self._is_cropped else image.size
        if not any(_are_alike(own, size) for size in self._proportions):
            width, height = self._upright(source, role)
            raise InputError(
                f"{images.describe(source, role)} has the proportions {width}×{height},"
                f" but the picture is {self._proportions[0][0]}×{self._proportions[0][1]}"
            )
        return image

    def _mask(self, source: Source, role: str, is_inverted: bool) -> Image.Image:
        """Feathering goes by the mask's own pixels, so that a small trial looks like the print."""
        image = self._fitting(source, role, max(self.size)).resize(self.size)
        return masks.cover_of(image, is_inverted, self._options.feather * self._scale(source, role))

    def reduced(self, reduction: int) -> Size:
        return tensors.reduced(self.size, reduction)

    def content(self, size: Size) -> Tensor | None:
        photo = self._exact_photo
        if photo is None:
            return None
        x = tensors.colours_and_alpha(photo, size, self._device)[0]
        return tensors.tileable(x) if self._options.seamless else x

    def moments_to_match(self, size: Size) -> Moments | None:
        """Those of the photograph's visible colours, if the painting is to get them."""
        if (photo := self._exact_photo) is None or self._options.colors != "match":
            return None
        return Moments.of(*tensors.colours_and_alpha(photo, size, self._device))

    def protected(self, size: Size) -> Tensor | None:
        return tensors.as_tensor(self.protect, size, self._device) if self.protect else None

    def mask_tensors(self, size: Size) -> list[Tensor]:
        return [tensors.as_tensor(mask, size, self._device) for mask in self.masks]

    def cover(self, size: Size) -> Tensor | None:
        """How far the image hides the photograph, unless it does so everywhere."""
        cover = sum(self.mask_tensors(size)) if self.photo else 0
        return cover.clamp_(max=1) if isinstance(cover, Tensor) and cover.min() < 1 else None

    def start(self, size: Size) -> Tensor:
        generator = torch.Generator().manual_seed(self._options.seed)
        noise = torch.rand(1, 3, size[1], size[0], generator=generator, dtype=torch.float32, device="cpu")
        noise = noise.sub_(0.5).to(self._device)
        if self.start_picture:
            x: Tensor | None = tensors.colours_and_alpha(self.start_picture, size, self._device)[0]
        else:
            x = self.content(size) if self._options.init == "content" else None
        if x is None:
            return noise.mul_(_NOISE).add_(0.5)
        # Less than half a level: a flat area has the same gradient everywhere, and would stay flat.
        return noise.div_(256).add_(x).clamp_(0, 1)

    def _alpha(self) -> Tensor | None:
        if self._deep is not None and self._deep.shape[2] == 4:
            return tensors.as_tensor(self._deep[..., 3:], self.size, self._device)
        if self.photo and self.photo.mode == "RGBA":
            return tensors.as_tensor(self.photo.getchannel("A"), self.size, self._device)
        return None

    def finished(self, image: Tensor) -> Tensor:
        """The picture at its final size, with the photograph's transparency as a fourth channel if it has any."""
        x, cover = tensors.resized(image, self.size), self.cover(self.size)
        if (cover is not None or self._options.colors == "keep") and (photo := self.content(self.size)) is not None:
            x = x if cover is None else torch.lerp(photo, x, cover)
            x = colours.with_luminance(photo, x) if self._options.colors == "keep" else x
        if (alpha := self._alpha()) is None:
            return x
        return torch.cat([x, tensors.tileable(alpha) if self._options.seamless else alpha], 1)
