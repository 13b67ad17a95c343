"""Convolution of each channel by itself, six pixels of a row at a time. Forward only."""

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.layout import Spec
from demitasse.backends.numba.launch import Launch, lane_count, remembered
from demitasse.backends.numba.memory import Ptr, lanes, load
from demitasse.backends.numba.sliding import Axis, Ending, axes, finish
from demitasse.backends.numba.vector import Vec, fma, inline, keep_rolled
from demitasse.backends.windows import Window

_LANES = lane_count(torch.float32, 2)


@inline
def _edge(row: Ptr, at: int, end: int, w: Vec, total: Vec) -> Vec:
    return fma(load(row, at, end), w, total) if 0 <= at < end else total


@inline
def _convolve(
    first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, u: Ptr, terms: Ptr, rows: Axis, columns: Axis, how: Ending
) -> None:
    channels = how.channels
    line, gap, reach = columns.size * channels, columns.stride * channels, columns.dilation * channels
    for item in range(first, last):
        sample, i = divmod(item, rows.results)
        for j in range(0, columns.results, 6):
            left = j * gap - columns.pad * channels
            is_inside = left >= 0 and left + 5 * gap + (columns.kernel - 1) * reach + channels + lanes(x) <= line
            for c in range(0, channels, lanes(x)):
                s0 = s1 = s2 = s3 = s4 = s5 = terms[c]
                for a in range(rows.kernel):
                    row = i * rows.stride - rows.pad + a * rows.dilation
                    source, taps = x + (sample * rows.size + row) * line, u + (a * columns.kernel * channels + c)
                    for b in range(columns.kernel if 0 <= row < rows.size else 0):
                        keep_rolled()
                        w, at = taps[b * channels], left + b * reach + c
                        if is_inside:
                            p = source + at
                            s0, s1, s2 = fma(p[0], w, s0), fma(p[gap], w, s1), fma(p[2 * gap], w, s2)
                            s3, s4, s5 = fma(p[3 * gap], w, s3), fma(p[4 * gap], w, s4), fma(p[5 * gap], w, s5)
                        else:
                            s0, s1 = _edge(source, at, line, w, s0), _edge(source, at + gap, line, w, s1)
                            s2, s3 = _edge(source, at + 2 * gap, line, w, s2), _edge(source, at + 3 * gap, line, w, s3)
                            s4, s5 = _edge(source, at + 4 * gap, line, w, s4), _edge(source, at + 5 * gap, line, w, s5)
                pixel, sinks = item * columns.results + j, (terms + channels, residual, y)
                finish((s0, s1, s2, s3, s4, s5), columns.results - j, pixel, c, channels, sinks, how)


def pack(weight: Tensor, groups: int) -> Tensor:
    """`(height, width, channels)`, flat."""
    return F.pad(weight.flatten(1).T.flatten(), (0, _LANES))


@remembered
def forward(x: Spec, y: Spec, window: Window, groups: int, packed: tuple[int, ...], how: Ending) -> Launch:
    """Like `direct.forward`."""
    arguments = *[torch.float32] * 5, *axes(x, y, window), how
    lanes, cost = _LANES if x.channels % _LANES == 0 else _LANES // 2, y.shape[0] * y.positions * packed[0] // 2
    return Launch(_convolve, *arguments, items=y.shape[0] * y.shape[2], cost=cost, lanes=lanes)
