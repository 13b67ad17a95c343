"""Resizing"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import indices, require, require_axes, require_same
from demitasse.net.limits import Shape, show


@built_in("Interp")
class Interp(Layer):
    """Bilinear, with the corners aligned. A second bottom gives the size."""

    section, bottoms, tops = "interp_param", (1, 2), (1, 1)

    def setup(self) -> None:
        p, self._scales = self.p, bool({"zoom_factor", "shrink_factor"} & set(self.p.given))
        require(p.pad_beg <= 0 and p.pad_end <= 0, "pad_beg and pad_end can only crop, and must not be positive")
        require(p.zoom_factor >= 1 and p.shrink_factor >= 1, "zoom_factor and shrink_factor must be at least 1")
        has_size = self._scales or min(p.height, p.width) > 0 or len(self.bottom_names) == 2
        require(has_size, "it needs height and width, zoom_factor or shrink_factor")

    def _sides(self, *bottoms: Sequence[int]) -> Shape:
        p = self.p
        if len(bottoms) == 2:
            return tuple(bottoms[1][2:])
        if not self._scales:
            return p.height, p.width
        return tuple(
            (side + p.pad_beg + p.pad_end - 1) // p.shrink_factor * p.zoom_factor + 1 for side in bottoms[0][2:]
        )

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        for shape in bottoms:
            require_axes(shape, 4, 4)
        require(min(bottoms[0][2:]) + self.p.pad_beg + self.p.pad_end > 0, f"it crops all of {show(bottoms[0])}")
        return [bottoms[0][:2] + self._sides(*bottoms)]

    def forward(self, *bottoms: Tensor) -> Tensor:
        kept, sides = slice(-self.p.pad_beg, self.p.pad_end or None), self._sides(*(x.shape for x in bottoms))
        return F.interpolate(bottoms[0][:, :, kept, kept], sides, mode="bilinear", align_corners=True)


@built_in("Upsample")
class Upsample(Layer):
    """By the nearest pixel; or with a pooling's mask as its second bottom, unpooling."""

    section, bottoms, tops = "upsample_param", (1, 2), (1, 1)

    def _sides(self, shape: Sequence[int]) -> Shape:
        p = self.p
        return (
            p.upsample_h or shape[2] * (p.scale_h or p.scale) - p.pad_out_h,
            p.upsample_w or shape[3] * (p.scale_w or p.scale) - p.pad_out_w,
        )

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 4, 4)
        require_same(*bottoms)
        require(min(self._sides(bottoms[0])) > 0, "its top would be empty")
        return [bottoms[0][:2] + self._sides(bottoms[0])]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        height, width = self._sides(x.shape)
        if mask is None:
            return F.interpolate(x, (height, width))
        at = indices(mask.flatten(2), height * width, "a place in the mask")
        return x.new_zeros(*x.shape[:2], height * width).scatter(2, at, x.flatten(2)).unflatten(2, (height, width))
