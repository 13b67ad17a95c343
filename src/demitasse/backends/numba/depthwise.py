"""Convolution of each channel by itself, four pixels of a row at a time. Forward only."""

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.layout import Spec
from demitasse.backends.numba.launch import Launch, Run, lane_count
from demitasse.backends.numba.memory import Ptr, lanes, load, zeros
from demitasse.backends.numba.sliding import Axis, Ending, axes, finish
from demitasse.backends.numba.vector import fma, inline, keep_rolled
from demitasse.backends.windows import Window

_LANES = lane_count(torch.float32, 2)


@inline
def _convolve(
    first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, u: Ptr, terms: Ptr, rows: Axis, columns: Axis, how: Ending
) -> None:
    channels = how.channels
    line, gap, reach = columns.size * channels, columns.stride * channels, columns.dilation * channels
    for item in range(first, last):
        sample, i = divmod(item, rows.results)
        for j in range(0, columns.results, 4):
            left = j * gap - columns.pad * channels
            is_inside = left >= 0 and left + 3 * gap + (columns.kernel - 1) * reach + channels + lanes(x) <= line
            for c in range(0, channels, lanes(x)):
                s0 = s1 = s2 = s3 = zeros(x)
                for a in range(rows.kernel):
                    row = i * rows.stride - rows.pad + a * rows.dilation
                    source, taps = x + (sample * rows.size + row) * line, u + (a * columns.kernel * channels + c)
                    for b in range(columns.kernel if 0 <= row < rows.size else 0):
                        keep_rolled()
                        w, at = taps[b * channels], left + b * reach + c
                        if is_inside:
                            v = source[at], source[at + gap], source[at + 2 * gap], source[at + 3 * gap]
                        else:
                            v = (
                                load(source, at, line), load(source, at + gap, line),
                                load(source, at + 2 * gap, line), load(source, at + 3 * gap, line),
                            )  # fmt: skip
                        s0, s1, s2, s3 = fma(v[0], w, s0), fma(v[1], w, s1), fma(v[2], w, s2), fma(v[3], w, s3)
                sums = s0, s1, s2, s3
                for r in range(4):
                    if j + r < columns.results:
                        finish(sums[r], item * columns.results + j + r, c, channels, terms, residual, y, how)


def pack(weight: Tensor, groups: int) -> Tensor:
    """`(height, width, channels)`, flat."""
    return F.pad(weight.flatten(1).T.flatten(), (0, _LANES))


def forward(x: Spec, y: Spec, window: Window, groups: int, u: Tensor, terms: Tensor, how: Ending) -> Run:
    """Gives a function of `x`, the residual and `y`."""
    arguments = *[torch.float32] * 3, u.numpy(), terms.numpy(), *axes(x, y, window), how
    lanes = _LANES if x.channels % _LANES == 0 else _LANES // 2
    return Launch(
        _convolve, *arguments, items=y.shape[0] * y.shape[2], cost=y.shape[0] * y.positions * len(u) // 2, lanes=lanes
    ).run
