"""How a convolution reads and writes the pixels of channels-last tensors, with what is fused into it.

After the bias and the ReLU, *windows* of 2×2 can be pooled. The *ReLU mask* has a byte for each window and channel,
with a bit for each place that the gradient flows back to. Rows and columns are counted as before the pooling.
"""

from typing import NamedTuple

from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, prefetch, store, zeros
from demitasse.backends.numba.simd.vector import Vec, keep_rolled, maximum, where

UNPOOLED, MAX, AVERAGE = range(3)
Place = tuple[int, int, int]  # A sample, a row and a column.
LINE = 16  # Values in a cache line.


class Windows(NamedTuple):
    pitch: int = 0
    down: int = 0
    across: int = 0


class Pixels(NamedTuple):
    """A tensor of `(batch, height, width, channels)`. The flags are numbers, so that one kernel serves all."""

    height: int
    width: int
    channels: int
    pitch: int  # Of the pixels, which may have more channels than these,
    first: int  # and some before them.
    rows: int  # Before the pooling.
    columns: int
    pooling: int = UNPOOLED
    rectified: int = 0
    masked: int = 0
    windows: Windows = Windows()
    twinned: int = 0  # Whether it is the sum of two tensors.


@inline
def offset(tensor: Pixels, sample: int, row: int, column: int) -> int:
    shift = int(tensor.pooling != UNPOOLED)
    return ((sample * tensor.height + (row >> shift)) * tensor.width + (column >> shift)) * tensor.pitch + tensor.first


@inline
def _window(tensor: Pixels, sample: int, row: int, column: int) -> int:
    windows = tensor.windows
    return ((sample * windows.down + (row >> 1)) * windows.across + (column >> 1)) * windows.pitch


@inline
def fetch(x: Ptr, twin: Ptr, mask: Ptr, count: int, source: Pixels, place: Place, rows: int) -> None:
    """Start bringing `count` channels into the cache, for some rows from a place down."""
    sample, top, column = place
    for row in range(top, top + rows):
        starts_window = not column & 1 and (row == top or not row & 1)
        if starts_window or source.pooling == UNPOOLED:
            pixel = offset(source, sample, row, column)
            for c in range(pixel, pixel + count, LINE):
                keep_rolled()
                prefetch(x, c)
                if source.twinned:
                    prefetch(twin, c)
        if starts_window and source.masked:
            prefetch(mask, _window(source, sample, row, column))


@inline
def read(x: Ptr, twin: Ptr, mask: Ptr, count: int, source: Pixels, place: Place, out: Ptr) -> None:
    """`count` channels of a pixel, or zeros outside the picture."""
    (sample, row, column), shift = place, int(source.pooling != UNPOOLED)
    if not (0 <= row >> shift < source.height and 0 <= column >> shift < source.width):
        for c in range(0, count, lanes(x)):
            keep_rolled()
            out[c] = zeros(out)
        return
    pixel, window = offset(source, sample, row, column), _window(source, sample, row, column)
    bit = 1 << 2 * (row & 1) + (column & 1)
    for c in range(0, count, lanes(x)):
        keep_rolled()
        v = load(x + pixel, c, count)
        if source.twinned:
            v += load(twin + pixel, c, count)
        out[c] = where(mask[window + c] & bit > 0, v, 0) if source.masked else v


@inline
def _larger(a: Vec, a_bits: Vec, b: Vec, b_bits: Vec) -> tuple[Vec, Vec]:
    """The first of equals, and any NaN."""
    return where(b == b, maximum(b, a), b), where(b > a, b_bits, a_bits)


@inline
def _activate(v: Vec, bit: Vec, target: Pixels) -> tuple[Vec, Vec]:
    return (maximum(0, v), where(v <= 0, 0, bit)) if target.rectified else (v, bit)


@inline
def write(
    sums: Ptr, pitches: tuple[int, int], bias: Ptr, count: int, y: Ptr, mask: Ptr, target: Pixels, place: Place, m: int
) -> None:
    """`count` channels of the window at a place, from its sums. The next tile is `m` columns on."""
    y, mask, one = y + offset(target, *place), mask + _window(target, *place), zeros(mask) + 1
    right, below = target.pitch, target.width * target.pitch
    has_right, has_below = place[2] + 1 < target.columns, place[1] + 1 < target.rows
    for c in range(0, count, LINE):
        keep_rolled()
        if target.pooling == UNPOOLED:
            for near in (0, right, below, below + right):
                prefetch(y, m * right + near + c)
        else:
            prefetch(y, m // 2 * right + c)
    for c in range(0, count, lanes(y)):
        keep_rolled()
        s = sums[c], sums[pitches[1] + c], sums[pitches[0] + c], sums[pitches[0] + pitches[1] + c]
        if target.pooling == MAX:
            if not (has_right and has_below):
                s = s[0], s[1] if has_right else s[0], s[2] if has_below else s[0], s[0]
            v, bits = _larger(*_larger(s[0], one, s[1], one << 1), *_larger(s[2], one << 2, s[3], one << 3))
            v, bits = _activate(v + bias[c], bits, target)
        else:
            v, bits = _activate(s[0] + bias[c], one, target)
            v1, bits1 = _activate(s[1] + bias[c], one << 1, target)
            v2, bits2 = _activate(s[2] + bias[c], one << 2, target)
            v3, bits3 = _activate(s[3] + bias[c], one << 3, target)
            bits += bits1 + bits2 + bits3
            if target.pooling == AVERAGE:
                v = (v + v1 + (v2 + v3)) * 0.25
            else:
                if has_right:
                    store(y + right, c, v1, count)
                if has_below:
                    store(y + below, c, v2, count)
                if has_right and has_below:
                    store(y + (below + right), c, v3, count)
        store(y, c, v, count)
        if target.masked:
            mask[c] = bits
