"""The statistics of planes, from one read.

Values are measured in blocks, against a shift: the mean of the block's first eighth. That lies within three deviations
of the block's mean, so the variance cannot cancel however large the mean is, and a constant plane has none at all.
Blocks are added up in float64.
"""

import math
from typing import NamedTuple

from demitasse.backends.numba.elementary import log
from demitasse.backends.numba.memory import Ptr, lanes, load, prefetch, single, zeros
from demitasse.backends.numba.vector import (
    Vec,
    fma,
    fold_max,
    fold_min,
    fold_sum,
    full,
    inline,
    lane_numbers,
    maximum,
    minimum,
    where,
    widen,
)

BLOCK_ROWS = 128  # Terms that are summed in the working type.
_COLUMN_ROWS = 64  # Few enough to stay in the cache while the columns are taken one by one.


class Mode(NamedTuple):
    log: bool
    center: bool
    stdev: bool
    range: bool
    backward: bool


class Statistics(NamedTuple):
    """Of v, which is x or its logarithm, and of d = v - shift. Each lane is a plane."""

    n: Vec
    shift: Vec
    d: Vec  # Sums, as far as `dy_d`.
    d_d: Vec
    dy: Vec
    dy_d: Vec
    low: Vec
    high: Vec
    n_low: Vec  # How many values equal each extreme.
    n_high: Vec


FIELDS = len(Statistics._fields)


@inline
def unknown(zero: Vec) -> Statistics:
    return Statistics(zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)


@inline
def read(table: Ptr, pitch: int) -> Statistics:
    """A table has a row for each field and a column for each plane."""
    t, p = table, pitch
    return Statistics(t[0], t[p], t[2 * p], t[3 * p], t[4 * p], t[5 * p], t[6 * p], t[7 * p], t[8 * p], t[9 * p])


@inline
def write(table: Ptr, pitch: int, s: Statistics, mode: Mode) -> None:
    """Only the fields that the mode needs are stored, and so only they are ever computed."""
    table[0], table[pitch], table[2 * pitch] = s.n, s.shift, s.d
    if mode.stdev:
        table[3 * pitch] = s.d_d
    if mode.backward:
        table[4 * pitch], table[5 * pitch] = s.dy, s.dy_d
    if mode.range:
        table[6 * pitch], table[7 * pitch] = s.low, s.high
    if mode.range and mode.backward:
        table[8 * pitch], table[9 * pitch] = s.n_low, s.n_high


@inline
def _ties(a: Vec, n_a: Vec, b: Vec, n_b: Vec, best: Vec) -> Vec:
    return where(a == best, n_a, 0) + where(b == best, n_b, 0)


@inline
def merge(a: Statistics, b: Statistics) -> Statistics:
    gap = b.shift - a.shift
    d = fma(b.n, gap, b.d)
    low, high = minimum(a.low, b.low), maximum(a.high, b.high)
    return Statistics(
        a.n + b.n, a.shift, a.d + d, a.d_d + fma(gap, b.d + d, b.d_d), a.dy + b.dy, a.dy_d + fma(gap, b.dy, b.dy_d),
        low, high, _ties(a.low, a.n_low, b.low, b.n_low, low), _ties(a.high, a.n_high, b.high, b.n_high, high),
    )  # fmt: skip


@inline
def value(x: Ptr, i: int, end: int, mode: Mode) -> Vec:
    v = load(x, i, end)
    return log(v) if mode.log else v


@inline
def _shift(x: Ptr, first: Vec, size: int, step: int, end: int, mode: Mode) -> Vec:
    total = n = zeros(x)
    for i in range(0, (size + 7) // 8, step):
        live = lane_numbers(n) < size - i
        total += where(live, value(x, i, end, mode) - first, 0)
        n = where(live, n + 1, n)
    shift = first + fold_sum(total, first) / fold_sum(n, first)
    return where(abs(shift) < math.inf, shift, 0)


@inline
def _block(x: Ptr, dy: Ptr, first: Vec, size: int, step: int, end: int, ahead: int, mode: Mode) -> Statistics:
    """Measure the vectors `step` apart among `size` values. Lanes are pooled if `first`, the first value, has one."""
    shift = _shift(x, first, size, step, end, mode)
    n = sum_d = sum_d_d = sum_dy = sum_dy_d = n_low = n_high = zeros(x)
    low, high, one = full(n, math.inf), full(n, -math.inf), full(n, 1)
    i = rows = 0
    while i < size:
        prefetch(x, i + ahead)
        v = for_low = for_high = value(x, i, end, mode)
        d, g = v - shift, zeros(x)
        if mode.backward:
            prefetch(dy, i + ahead)
            g = load(dy, i, end)
        if i + lanes(x) > size:
            live = lane_numbers(v) < size - i
            d, g, n = where(live, d, 0), where(live, g, 0), where(live, n, n - 1)
            for_low, for_high = where(live, v, math.inf), where(live, v, -math.inf)
        sum_d, sum_d_d, sum_dy, sum_dy_d = sum_d + d, fma(d, d, sum_d_d), sum_dy + g, fma(g, d, sum_dy_d)
        n_low = where(for_low < low, one, n_low + where(for_low == low, one, 0))
        n_high = where(for_high > high, one, n_high + where(for_high == high, one, 0))
        low, high = minimum(for_low, low), maximum(for_high, high)
        i, rows = i + step, rows + 1
    lowest, highest = fold_min(low, first), fold_max(high, first)
    n_low, n_high = where(low == lowest, n_low, 0), where(high == highest, n_high, 0)
    count = full(first, size) if lanes(first) == 1 else fold_sum(n + rows, first)
    return Statistics(
        widen(count), widen(shift), widen(fold_sum(sum_d, first)), widen(fold_sum(sum_d_d, first)),
        widen(fold_sum(sum_dy, first)), widen(fold_sum(sum_dy_d, first)),
        widen(lowest), widen(highest), widen(fold_sum(n_low, first)), widen(fold_sum(n_high, first)),
    )  # fmt: skip


@inline
def measure_plane(x: Ptr, dy: Ptr, size: int, end: int, table: Ptr, pitch: int, mode: Mode) -> None:
    """Write the statistics of `size` values in a row to one column. `end` values may be read."""
    column = single(table)
    for i in range(0, size, BLOCK_ROWS * lanes(x)):
        first, length = value(single(x), i, end, mode), min(BLOCK_ROWS * lanes(x), size - i)
        s = _block(x + i, dy + i, first, length, lanes(x), end - i, 1024, mode)
        write(column, pitch, merge(read(column, pitch), s) if i else s, mode)


@inline
def measure_channels(x: Ptr, dy: Ptr, size: int, end: int, channels: int, table: Ptr, pitch: int, mode: Mode) -> None:
    """Write the statistics of `size` interleaved values to one column for each channel."""
    row = max(lanes(x) // channels, 1) * channels  # Few channels repeat across a vector.
    block = _COLUMN_ROWS * row
    for start in range(0, size, block):
        for c in range(0, row, lanes(x)):
            i, length = start + c, min(block, size - start) - c
            s = _block(x + i, dy + i, value(x, i, end, mode), length, row, end - i, block, mode)
            write(table + c, pitch, merge(read(table + c, pitch), s) if start else s, mode)
    if row > channels:
        s = read(table, pitch)
        for c in range(channels, row, channels):
            s = merge(s, read(table + c, pitch))
        write(table, pitch, s, mode)
