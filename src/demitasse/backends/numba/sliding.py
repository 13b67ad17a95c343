"""What the kernels that slide a window over channels-last float32 share: the geometry, and the last steps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.layout import Spec
from demitasse.backends.numba.memory import Ptr, lanes, load, store
from demitasse.backends.numba.vector import Vec, fma, inline, maximum, minimum
from demitasse.backends.windows import Activation, Window

_IDENTITY, _RELU, _GENERAL = range(3)
_SPARE = 64  # Lanes past the last channel.


class Axis(NamedTuple):
    size: int
    results: int
    kernel: int
    stride: int
    pad: int
    dilation: int


def axes(x: Spec, y: Spec, window: Window) -> tuple[Axis, Axis]:
    rows, columns = map(Axis, x.shape[2:], y.shape[2:], *window)
    return rows, columns


class Ending(NamedTuple):
    """Adds a residual, activates, and writes `channels` of each pixel's `pitch`, from `first` on."""

    channels: int
    pitch: int
    first: int
    has_residual: int
    kind: int
    cap: float


def ending(pitch: int, channels: int, first: int, has_residual: bool, activation: Activation) -> Ending:
    kind = _IDENTITY if activation.is_plain(1) else _RELU if activation.is_plain(0) else _GENERAL
    return Ending(channels, pitch, first, int(has_residual), kind, float(activation.cap))


def bias_and_slopes(bias: Tensor, activation: Activation) -> Tensor:
    return F.pad(torch.cat([bias, torch.ones_like(bias) * activation.slope]), (0, _SPARE))


@inline
def _bent(v: Vec, slope: Vec, cap: float) -> Vec:
    return fma(minimum(0, v), slope, minimum(cap, maximum(0, v)))


@inline
def activated(v: Vec, slope: Vec, how: Ending) -> Vec:
    return v if how.kind == _IDENTITY else maximum(0, v) if how.kind == _RELU else _bent(v, slope, how.cap)


@inline
def finish(
    sums: tuple[Vec, ...], count: int, pixel: int, c: int, end: int, sinks: tuple[Ptr, ...], how: Ending
) -> None:
    """Write six pixels' `sums`, or the first `count`, at the channels from `c` on.

    `sinks` are the slopes, the residual and `y`. Nothing is written from `end` on, counted from a pixel's first
    channel. A store of part of a vector is slow, so where a caller can, it lets one spill into what is written later.
    """
    (slopes, residual, y), (s0, s1, s2, s3, s4, s5), n = sinks, sums, how.channels
    if how.has_residual:
        r, last = residual + (pixel * n + c), count * n - c
        s0, s1, s2 = s0 + load(r, 0, last), s1 + load(r, n, last), s2 + load(r, 2 * n, last)
        s3, s4, s5 = s3 + load(r, 3 * n, last), s4 + load(r, 4 * n, last), s5 + load(r, 5 * n, last)
    if how.kind == _RELU:
        s0, s1, s2 = maximum(0, s0), maximum(0, s1), maximum(0, s2)
        s3, s4, s5 = maximum(0, s3), maximum(0, s4), maximum(0, s5)
    elif how.kind == _GENERAL:
        slope, cap = slopes[c], how.cap
        s0, s1, s2 = _bent(s0, slope, cap), _bent(s1, slope, cap), _bent(s2, slope, cap)
        s3, s4, s5 = _bent(s3, slope, cap), _bent(s4, slope, cap), _bent(s5, slope, cap)
    y, pitch = y + (pixel * how.pitch + how.first + c), how.pitch
    if count >= 6 and c + lanes(y) <= end:
        y[0], y[pitch], y[2 * pitch], y[3 * pitch], y[4 * pitch], y[5 * pitch] = s0, s1, s2, s3, s4, s5
    else:
        results = s0, s1, s2, s3, s4, s5
        for i in range(6):
            store(y + i * pitch, 0, results[i], min(end, n) - c if i < count else 0)
