"""How a convolution reads and writes the pixels of channels-last tensors, with what is fused into it.

After the bias and the ReLU, windows of 2×2 can be pooled. A byte, the *gate*, goes with each result: it has a bit for
each place in the window that the gradient flows back to.
"""

from typing import NamedTuple

from demitasse.backends.numba.memory import Ptr, lanes, load, prefetch, store, zeros
from demitasse.backends.numba.vector import Vec, inline, maximum, where

UNPOOLED, MAX, AVERAGE = range(3)
LINE = 16  # Values in a cache line.


class Pixels(NamedTuple):
    """A tensor of `(batch, height, width, channels)`. The flags are numbers, so that one kernel serves all."""

    height: int
    width: int
    channels: int
    pooling: int
    gated: int  # Whether it has gates,
    gate_pitch: int  # and how many for a pixel.
    rectified: int = 0
    twinned: int = 0  # Whether it is the sum of two tensors.


@inline
def fetch(x: Ptr, twin: Ptr, gates: Ptr, source: Pixels, sample: int, top: int, rows: int, column: int) -> None:
    """Start bringing part of a column into the cache."""
    shift = int(source.pooling != UNPOOLED)
    if column & shift:
        return
    for row in range(top >> shift, (top + rows + shift) >> shift):
        pixel = (sample * source.height + row) * source.width + (column >> shift)
        for c in range(0, source.channels, LINE):
            prefetch(x, pixel * source.channels + c)
            if source.twinned:
                prefetch(twin, pixel * source.channels + c)
        for c in range(0, source.channels * source.gated, 4 * LINE):
            prefetch(gates, pixel * source.gate_pitch + c)


@inline
def read(x: Ptr, twin: Ptr, gates: Ptr, source: Pixels, sample: int, row: int, column: int, out: Ptr) -> None:
    """The channels of a pixel as it was before any pooling, or zeros outside the picture."""
    shift, count = int(source.pooling != UNPOOLED), source.channels
    if not (0 <= row >> shift < source.height and 0 <= column >> shift < source.width):
        for c in range(0, count, lanes(x)):
            out[c] = zeros(out)
        return
    pixel = (sample * source.height + (row >> shift)) * source.width + (column >> shift)
    bit = 1 << 2 * (row & shift) + (column & shift)
    for c in range(0, count, lanes(x)):
        v = load(x + pixel * count, c, count)
        if source.twinned:
            v += load(twin + pixel * count, c, count)
        out[c] = where(gates[pixel * source.gate_pitch + c] & bit > 0, v, 0) if source.gated else v


@inline
def _larger(a: Vec, a_gate: Vec, b: Vec, b_gate: Vec) -> tuple[Vec, Vec]:
    """The first of equals, and any NaN."""
    return where(b == b, maximum(b, a), b), where(b > a, b_gate, a_gate)


@inline
def _activate(v: Vec, bit: Vec, target: Pixels) -> tuple[Vec, Vec]:
    return (maximum(0, v), where(v <= 0, 0, bit)) if target.rectified else (v, bit)


@inline
def write(sums: Ptr, pitch: int, row_pitch: int, bias: Ptr, count: int, y: Ptr, gates: Ptr, target: Pixels) -> None:
    """`count` channels of a result, from one pixel's sums or a window's."""
    one = zeros(gates) + 1
    for c in range(0, count, lanes(y)):
        if target.pooling == UNPOOLED:
            v, gate = _activate(sums[c] + bias[c], one, target)
        elif target.pooling == MAX:
            upper = _larger(sums[c], one, sums[pitch + c], one << 1)
            lower = _larger(sums[row_pitch + c], one << 2, sums[row_pitch + pitch + c], one << 3)
            v, gate = _larger(*upper, *lower)
            v, gate = _activate(v + bias[c], gate, target)
        else:
            v, gate = zeros(y), zeros(gates)
            for place in range(4):
                at = place // 2 * row_pitch + place % 2 * pitch + c
                part, bit = _activate(sums[at] + bias[c], one << place, target)
                v, gate = v + part * 0.25, gate + bit
        store(y, c, v, count)
        if target.gated:
            gates[c] = gate
