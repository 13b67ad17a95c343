"""Caffe's maximum and average pooling of channels-last float32. Forward only."""

import numpy as np
import torch

from demitasse.backends.layout import Spec
from demitasse.backends.numba.launch import Launch, lane_count, remembered
from demitasse.backends.numba.memory import Ptr, lanes, load, store, zeros
from demitasse.backends.numba.sliding import Axis, axes
from demitasse.backends.numba.vector import inline, keep_rolled, maximum, where
from demitasse.backends.windows import Window

_LOWEST = float(np.finfo(np.float32).min)


@inline
def _span(index: int, axis: Axis) -> tuple[int, int, int]:
    """Where a window starts and ends in the input, and its length with the padding."""
    start = index * axis.stride - axis.pad
    return max(start, 0), min(start + axis.kernel, axis.size), min(axis.kernel, axis.size + axis.pad - start)


@inline
def _pool(first: int, last: int, x: Ptr, y: Ptr, rows: Axis, columns: Axis, channels: int, averages: int) -> None:
    line = columns.size * channels
    for item in range(first, last):
        sample, i = divmod(item, rows.results)
        (top, bottom, height), source = _span(i, rows), x + sample * rows.size * line
        for j in range(columns.results):
            (left, right, width), out = _span(j, columns), y + (item * columns.results + j) * channels
            for c in range(0, channels, lanes(x)):
                total, largest = zeros(x), zeros(x) + _LOWEST
                for row in range(top, bottom):
                    for at in range(row * line + left * channels + c, row * line + right * channels, channels):
                        keep_rolled()
                        v = load(source, at, rows.size * line)
                        total, largest = total + v, maximum(v, largest)
                # The sum also tells of a NaN, which the maximum loses.
                result = total / (height * width) if averages else where(total == total, largest, total)
                store(out, c, result, (columns.results - j) * channels)


@remembered
def forward(x: Spec, y: Spec, window: Window, averages: bool) -> Launch:
    """It takes `x` and `y`."""
    arguments = torch.float32, torch.float32, *axes(x, y, window), x.channels, int(averages)
    cost, lanes = y.size * window.kernel[0] * window.kernel[1] // 2, lane_count(torch.float32, 2)
    return Launch(_pool, *arguments, items=y.shape[0] * y.shape[2], cost=cost, lanes=lanes)
