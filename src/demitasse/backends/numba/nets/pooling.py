"""Caffe's maximum and average pooling of channels-last float32. Forward only."""

import numpy as np
import torch

from demitasse.backends.descriptions import Pooling, Window
from demitasse.backends.numba.copies import arrangement
from demitasse.backends.numba.runtime.launch import Launch, cached, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, store, zeros
from demitasse.backends.numba.simd.vector import Vec, keep_rolled, maximum, where
from demitasse.backends.numba.sliding import Axis, axes
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec

LANES = lane_count(torch.float32, 2)
LOWEST = float(np.finfo(np.float32).min)


@inline
def _span(index: int, axis: Axis) -> tuple[int, int, int]:
    """Where a window starts and ends in the input, and its length with the padding."""
    start = index * axis.stride - axis.pad
    return max(start, 0), min(start + axis.kernel, axis.size), min(axis.kernel, axis.size + axis.pad - start)


@inline
def reduced(x: Ptr, end: int, box: tuple[int, int, int, int], c: int, pitches: tuple[int, int], sums: int) -> Vec:
    """The maximum, or the sum, of some rows and columns, for the channels from `c` on. `end` values may be read."""
    (top, bottom, left, right), (line, channels) = box, pitches
    total, largest = zeros(x), zeros(x) + LOWEST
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
                v = reduced(source, rows.size * line, (top, bottom, left, right), c, (line, channels), averages)
                store(out, c, v / (height * width) if averages else v, (columns.results - j) * channels)


@cached
def _launch(x: Spec, y: Spec, window: Window, averages: bool) -> Launch:
    arguments = torch.float32, torch.float32, *axes(x, y, window), x.channels, int(averages)
    cost = y.size * window.kernel[0] * window.kernel[1] // 2
    return Launch(_pool, *arguments, items=y.shape[0] * y.shape[2], cost=cost, lanes=LANES)


def forward(plan: Plan, x: Buffer, y: Buffer, pooling: Pooling) -> None:
    x = arrangement.channels_last(plan, x)
    plan.add(_launch(x.spec, y.spec, pooling.window, pooling.method == "AVE"), x, y)
