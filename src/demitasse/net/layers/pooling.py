"""Pooling"""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends import descriptions
from demitasse.backends.descriptions import Window
from demitasse.backends.geometry import ceil_div
from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import check_padded, count, if_large, indices, per_axis, require, require_axes
from demitasse.net.limits import Shape, show
from demitasse.ops.nets.pooling import padded, reference, window_sums
from demitasse.ops.nets.roi_pooling import pooled_regions


@functools.lru_cache(256)
def _top_shape(shape: Shape, pooling: descriptions.Pooling) -> Shape:
    method, kernel, stride, pad, _ = pooling
    if not all(map(int.__lt__, pad, kernel)):
        raise InputError(f"its pad {pad} must be below its kernel {kernel}")
    require(method != "STOCHASTIC" or not any(pad), "stochastic pooling has no padding")
    if min((sides := pooling.sides(shape[2:])) + shape[1:]) <= 0:
        raise InputError(f"its bottom of {show(shape)} is too small for its kernel")
    check_padded(shape, tuple(2 * k + s for k, s in zip(kernel, stride, strict=True)))
    return *shape[:2], *sides


def _sampled(x: Tensor, pooling: descriptions.Pooling) -> Tensor:
    _, kernel, stride, _, _ = pooling
    windows = padded(x, pooling, 0).unfold(2, kernel[0], stride[0]).unfold(3, kernel[1], stride[1]).flatten(4)
    totals = windows.detach().cumsum(4)
    chosen = (totals < totals[..., -1:] * torch.rand_like(totals[..., -1:])).sum(4, keepdim=True)
    return windows.gather(4, chosen.clamp(max=totals.shape[4] - 1))[..., 0]


def _pooled(x: Tensor, pooling: descriptions.Pooling, training: bool) -> Tensor:
    if pooling.method != "STOCHASTIC":
        return reference(x, pooling)
    if training:
        return _sampled(x, pooling)
    return window_sums(x * x, pooling) / (window_sums(x, pooling) + torch.finfo(x.dtype).tiny)


def _with_mask(x: Tensor, pooling: descriptions.Pooling) -> tuple[Tensor, Tensor]:
    """The maxima, and where in its plane each was."""
    whole = padded(x, pooling, torch.finfo(x.dtype).min)
    y, at = F.max_pool2d(whole, pooling.kernel, pooling.stride, return_indices=True)
    row, column = at // whole.shape[3] - pooling.pad[0], at % whole.shape[3] - pooling.pad[1]
    place = torch.where((row < x.shape[2]) & (column < x.shape[3]), row * x.shape[3] + column, -1)
    return y, place.to(torch.promote_types(x.dtype, torch.float32))


@built_in("Pooling")
class Pooling(Layer):
    """Maximum, average or stochastic. A second top is the maxima's mask."""

    section, bottoms, tops = "pooling_param", (1, 1), (1, 2)

    def setup(self) -> None:
        p = self.p
        require(len(self.top_names) == 1 or p.pool == "MAX", "only MAX pooling has a mask for a second top")
        require(("pad_h" in p.given) == ("pad_w" in p.given), "it needs both pad_h and pad_w")
        kernel = per_axis(p, "kernel_size", 2, 1 if p.global_pooling else None, 1)
        stride, pad = per_axis(p, "stride", 2, 1, 1), per_axis(p, "pad", 2, 0, 0)
        self.pooling = descriptions.Pooling(p.pool, kernel, stride, pad, p.ceil_mode and p.round_mode == "CEIL")
        self.large_padding = if_large((2 * pad[0] + stride[0], 2 * pad[1] + stride[1]))
        is_plain = not any(name.startswith("kernel") for name in p.given) and stride + pad == (1, 1, 0, 0)
        require(is_plain or not p.global_pooling, "global_pooling takes no kernel, stride or pad")

    def pooling_for(self, shape: Sequence[int]) -> descriptions.Pooling:
        return self.pooling._replace(kernel=tuple(shape[2:])) if self.p.global_pooling else self.pooling

    def receptive_window(self) -> Window | None:
        return None if self.p.global_pooling else self.pooling.window

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 4, 4)
        require(min(bottoms[0][1:]), f"its bottom of {show(bottoms[0])} is empty")
        shape = (*bottoms[0][:2], 1, 1) if self.p.global_pooling else _top_shape(bottoms[0], self.pooling)
        return [shape] * len(self.top_names)

    def is_repeatable(self) -> bool:
        return not (self.training and self.p.pool == "STOCHASTIC")

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if len(self.top_names) == 2:
            return _with_mask(x, self.pooling_for(x.shape))
        if self.p.global_pooling and self.p.pool == "AVE":
            return x.mean((2, 3), keepdim=True)
        if self.p.global_pooling and self.p.pool == "MAX":
            return x.flatten(2).max(2).values[..., None, None]
        return _pooled(x, self.pooling_for(x.shape), self.training)


@built_in("SPP")
class SPP(Layer):
    section, bottoms, tops = "spp_param", (1, 1), (1, 1)

    def setup(self) -> None:
        require(1 <= self.p.pyramid_height <= 16, f"pyramid_height must be from 1 to 16, got {self.p.pyramid_height}")

    def _pools(self, shape: Sequence[int]) -> list[descriptions.Pooling]:
        pools = []
        for level in range(self.p.pyramid_height):
            kernel = tuple(ceil_div(int(side), 1 << level) for side in shape[2:])
            pad = tuple(((k << level) - int(side) + 1) // 2 for k, side in zip(kernel, shape[2:], strict=True))
            pools.append(descriptions.Pooling(self.p.pool, kernel, kernel, pad))
        return pools

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 4, 4)
        levels = [_top_shape(bottoms[0], pool) for pool in self._pools(bottoms[0])]
        return levels if len(levels) == 1 else [(bottoms[0][0], sum(count(level[1:]) for level in levels))]

    def is_repeatable(self) -> bool:
        return not (self.training and self.p.pool == "STOCHASTIC")

    def forward(self, x: Tensor) -> Tensor:
        levels = [_pooled(x, pool, self.training) for pool in self._pools(x.shape)]
        return levels[0] if len(levels) == 1 else torch.cat([level.flatten(1) for level in levels], 1)


@built_in("ROIPooling")
class ROIPooling(Layer):
    section, bottoms, tops = "roi_pooling_param", (2, 2), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require(self.p.pooled_h and self.p.pooled_w, "it needs pooled_h and pooled_w")
        require_axes(bottoms[0], 4, 4)
        require(count(bottoms[1]) % 5 == 0, f"each region needs 5 values, but they are {show(bottoms[1])}")
        return [(count(bottoms[1]) // 5, bottoms[0][1], self.p.pooled_h, self.p.pooled_w)]

    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        rows = regions.detach().reshape(-1, 5).float().cpu()
        images, corners = indices(rows[:, 0], len(x), "a region's image"), rows[:, 1:] * self.p.spatial_scale
        corners = (corners + 0.5 * corners.sign()).int().long()
        return pooled_regions(x, images.numpy(), corners.numpy(), (self.p.pooled_h, self.p.pooled_w))
