"""Caffe's maximum and average pooling of channels-last float32, and the pooling of regions. Forward only."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.layout import Spec
from demitasse.backends.numba.launch import Launch, lane_count, remembered
from demitasse.backends.numba.memory import Ptr, lanes, load, peek, store, zeros
from demitasse.backends.numba.sliding import Axis, axes
from demitasse.backends.numba.vector import Vec, inline, keep_rolled, maximum, where
from demitasse.backends.windows import Window

_LANES = lane_count(torch.float32, 2)
_LOWEST = float(np.finfo(np.float32).min)


@inline
def _span(index: int, axis: Axis) -> tuple[int, int, int]:
    """Where a window starts and ends in the input, and its length with the padding."""
    start = index * axis.stride - axis.pad
    return max(start, 0), min(start + axis.kernel, axis.size), min(axis.kernel, axis.size + axis.pad - start)


@inline
def _reduced(x: Ptr, end: int, box: tuple[int, int, int, int], c: int, pitches: tuple[int, int], sums: int) -> Vec:
    """The maximum, or the sum, of some rows and columns, for the channels from `c` on. `end` values may be read."""
    (top, bottom, left, right), (line, channels) = box, pitches
    total, largest = zeros(x), zeros(x) + _LOWEST
    for row in range(top, bottom):
        for at in range(row * line + left * channels + c, row * line + right * channels, channels):
            keep_rolled()
            v = load(x, at, end)
            total, largest = total + (v if sums else abs(v)), maximum(v, largest)
    # The sum of the sizes tells of a NaN, which the maximum loses.
    return total if sums else where(total == total, largest, total)


@inline
def _pool(first: int, last: int, x: Ptr, y: Ptr, rows: Axis, columns: Axis, channels: int, averages: int) -> None:
    line = columns.size * channels
    for item in range(first, last):
        sample, i = divmod(item, rows.results)
        (top, bottom, height), source = _span(i, rows), x + sample * rows.size * line
        for j in range(columns.results):
            (left, right, width), out = _span(j, columns), y + (item * columns.results + j) * channels
            for c in range(0, channels, lanes(x)):
                v = _reduced(source, rows.size * line, (top, bottom, left, right), c, (line, channels), averages)
                store(out, c, v / (height * width) if averages else v, (columns.results - j) * channels)


@remembered
def forward(x: Spec, y: Spec, window: Window, averages: bool) -> Launch:
    """It takes `x` and `y`."""
    arguments = torch.float32, torch.float32, *axes(x, y, window), x.channels, int(averages)
    cost = y.size * window.kernel[0] * window.kernel[1] // 2
    return Launch(_pool, *arguments, items=y.shape[0] * y.shape[2], cost=cost, lanes=_LANES)


@inline
def _pool_regions(
    first: int, last: int, x: Ptr, y: Ptr, images: Ptr, rows: Ptr, columns: Ptr,
    shape: tuple[int, ...], bins: tuple[int, ...],
) -> None:  # fmt: skip
    (_, channels, height, width), (down, across) = shape, bins
    size = channels * height * width
    for item in range(first, last):
        region = item // down
        source, top, bottom = x + peek(images, region) * size, peek(rows, 2 * item), peek(rows, 2 * item + 1)
        for j in range(across):
            span, out = columns + 2 * (region * across + j), y + (item * across + j) * channels
            for c in range(0, channels, lanes(x)):
                v = _reduced(
                    source, size, (top, bottom, peek(span, 0), peek(span, 1)), c, (width * channels, channels), 0
                )
                store(out, c, where(v == _LOWEST, 0, v), channels)


def regions(x: Tensor, images: NDArray[np.int64], rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Tensor:
    """`rows` and `columns` are `(regions, bins, 2)`: where each bin starts and ends."""
    spec = Spec((len(images), x.shape[1], rows.shape[1], columns.shape[1]), torch.float32, True)
    arguments = torch.float32, torch.float32, images, rows, columns, tuple(x.shape), spec.shape[2:]
    launch = Launch(_pool_regions, *arguments, items=rows.size // 2, cost=4 * spec.size, lanes=_LANES)
    launch.run(x, y := pool.allocator(spec, None, pool.CPU)(x))
    return y
