"""Pooling"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.geometry import ceil_div
from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import count, indices, require, require_axes
from demitasse.net.layers.windows import check_padded, per_axis
from demitasse.net.limits import Shape, show
from demitasse.ops._define import is_exporting
from demitasse.ops.regions import pooled_regions


class Pool(NamedTuple):
    """Caffe's pooling over the last two of four axes."""

    method: str
    kernel: Shape
    stride: Shape
    pad: Shape
    rounds_up: bool = True

    def sides(self, shape: Sequence[int]) -> Shape:
        def side(size: int, kernel: int, stride: int, pad: int) -> int:
            windows = (size + 2 * pad - kernel + (stride - 1) * self.rounds_up) // stride + 1
            # Without any padding, Caffe keeps a last window that starts past the input.
            return min(windows, (size + pad + stride - 1) // stride) if any(self.pad) else windows

        return tuple(map(side, shape[2:], self.kernel, self.stride, self.pad))

    @functools.lru_cache(256)  # noqa: B019  It is a value, and holds nothing.
    def shape(self, shape: Shape) -> Shape:
        if not all(map(int.__lt__, self.pad, self.kernel)):
            raise ValueError(f"its pad {self.pad} must be below its kernel {self.kernel}")
        require(self.method != "STOCHASTIC" or not any(self.pad), "stochastic pooling has no padding")
        if min((sides := self.sides(shape)) + shape[1:]) <= 0:
            raise ValueError(f"its bottom of {show(shape)} is too small for its kernel")
        check_padded(shape, tuple(2 * k + s for k, s in zip(self.kernel, self.stride, strict=True)))
        return *shape[:2], *sides

    @property
    def is_pytorchs(self) -> bool:
        """Whether PyTorch's own windows are the same, for any input."""
        keeps_empty = self.rounds_up and not any(self.pad) and any(map(int.__gt__, self.stride, self.kernel))
        return not keeps_empty and all(2 * pad <= kernel for pad, kernel in zip(self.pad, self.kernel, strict=True))

    def _padded(self, x: Tensor, value: float) -> Tensor:
        axes = zip(x.shape[2:], self.sides(x.shape), self.kernel, self.stride, self.pad, strict=True)
        rows, columns = ((pad, max((n - 1) * s + k - pad - size, 0)) for size, n, k, s, pad in axes)
        return F.pad(x, (*columns, *rows), value=value)

    def _sums(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(self._padded(x, 0), self.kernel, self.stride) * count(self.kernel)

    def _average(self, x: Tensor) -> Tensor:
        # Other runtimes count a window's overhang in other ways, so an export spells the divisor out.
        overhangs = self.rounds_up and max(self.stride) > 1
        if self.is_pytorchs and not (overhangs and is_exporting()):
            return F.avg_pool2d(x, self.kernel, self.stride, self.pad, ceil_mode=overhangs)
        rows, columns = (
            (size + 2 * pad - torch.arange(n, device=x.device) * s).clamp(max=k).to(x.dtype)
            for size, n, k, s, pad in zip(x.shape[2:], self.sides(x.shape), *self[1:4], strict=True)
        )
        return self._sums(x) / (rows[:, None] * columns)

    def _sample(self, x: Tensor) -> Tensor:
        windows = self._padded(x, 0).unfold(2, self.kernel[0], self.stride[0]).unfold(3, self.kernel[1], self.stride[1])
        totals = windows.flatten(4).detach().cumsum(4)
        chosen = (totals < totals[..., -1:] * torch.rand_like(totals[..., -1:])).sum(4, keepdim=True)
        return windows.flatten(4).gather(4, chosen.clamp(max=totals.shape[4] - 1))[..., 0]

    def with_mask(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The maxima, and where in its plane each was."""
        padded = self._padded(x, torch.finfo(x.dtype).min)
        y, at = F.max_pool2d(padded, self.kernel, self.stride, return_indices=True)
        row, column = at // padded.shape[3] - self.pad[0], at % padded.shape[3] - self.pad[1]
        place = torch.where((row < x.shape[2]) & (column < x.shape[3]), row * x.shape[3] + column, -1)
        return y, place.to(torch.promote_types(x.dtype, torch.float32))

    def __call__(self, x: Tensor, training: bool = False) -> Tensor:
        if self.method == "AVE":
            return self._average(x)
        if self.method == "STOCHASTIC":
            return self._sample(x) if training else self._sums(x * x) / (self._sums(x) + torch.finfo(x.dtype).tiny)
        if self.is_pytorchs:
            return F.max_pool2d(x, self.kernel, self.stride, self.pad, ceil_mode=self.rounds_up)
        return F.max_pool2d(self._padded(x, torch.finfo(x.dtype).min), self.kernel, self.stride)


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
        self.pool = Pool(p.pool, kernel, stride, pad, p.ceil_mode and p.round_mode == "CEIL")
        is_plain = not any(name.startswith("kernel") for name in p.given) and stride + pad == (1, 1, 0, 0)
        require(is_plain or not p.global_pooling, "global_pooling takes no kernel, stride or pad")

    def pool_for(self, shape: Sequence[int]) -> Pool:
        return self.pool._replace(kernel=tuple(shape[2:])) if self.p.global_pooling else self.pool

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 4, 4)
        require(min(bottoms[0][1:]), f"its bottom of {show(bottoms[0])} is empty")
        shape = (*bottoms[0][:2], 1, 1) if self.p.global_pooling else self.pool.shape(bottoms[0])
        return [shape] * len(self.top_names)

    def is_repeatable(self) -> bool:
        return not (self.training and self.p.pool == "STOCHASTIC")

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if len(self.top_names) == 2:
            return self.pool_for(x.shape).with_mask(x)
        if self.p.global_pooling and self.p.pool == "AVE":
            return x.mean((2, 3), keepdim=True)
        if self.p.global_pooling and self.p.pool == "MAX":
            return x.flatten(2).max(2).values[..., None, None]
        return self.pool_for(x.shape)(x, self.training)


@built_in("SPP")
class SPP(Layer):
    section, bottoms, tops = "spp_param", (1, 1), (1, 1)

    def setup(self) -> None:
        require(1 <= self.p.pyramid_height <= 16, f"pyramid_height must be from 1 to 16, got {self.p.pyramid_height}")

    def _pools(self, shape: Sequence[int]) -> list[Pool]:
        pools = []
        for level in range(self.p.pyramid_height):
            kernel = tuple(ceil_div(int(side), 1 << level) for side in shape[2:])
            pad = tuple(((k << level) - int(side) + 1) // 2 for k, side in zip(kernel, shape[2:], strict=True))
            pools.append(Pool(self.p.pool, kernel, kernel, pad))
        return pools

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 4, 4)
        levels = [pool.shape(bottoms[0]) for pool in self._pools(bottoms[0])]
        return levels if len(levels) == 1 else [(bottoms[0][0], sum(count(level[1:]) for level in levels))]

    def is_repeatable(self) -> bool:
        return not (self.training and self.p.pool == "STOCHASTIC")

    def forward(self, x: Tensor) -> Tensor:
        levels = [pool(x, self.training) for pool in self._pools(x.shape)]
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
