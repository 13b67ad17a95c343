"""The statistics of planes, from one read.

Values are measured in blocks, against a shift: the mean of the block's first eighth. That lies within three deviations
of the block's mean, so the variance cannot cancel however large the mean is, and a constant plane has none at all.
Blocks are added up in float64.
"""

import math
from typing import NamedTuple

from demitasse.backends.numba.simd.elementary import log
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, prefetch, single, zeros
from demitasse.backends.numba.simd.vector import (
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
    if size < lanes(x):
        live = lane_numbers(n) < size
        total, n = where(live, value(x, 0, end, mode) - first, 0), where(live, n + 1, 0)
    i = 0
    while 8 * i < size and i + lanes(x) <= size:
        total, n, i = total + (value(x, i, end, mode) - first), n + 1, i + step
    shift = first + fold_sum(total, first) / (full(first, i or size) if lanes(first) == 1 else fold_sum(n, first))
    return where(abs(shift) < math.inf, shift, 0)


@inline
def _add(s: Statistics, d: Vec, dy: Vec, low: Vec, high: Vec) -> Statistics:
    """`s` with one more vector, in all but `n`."""
    one = full(d, 1)
    return Statistics(
        s.n, s.shift, s.d + d, fma(d, d, s.d_d), s.dy + dy, fma(dy, d, s.dy_d),
        minimum(low, s.low), maximum(high, s.high),
        where(low < s.low, one, s.n_low + where(low == s.low, one, 0)),
        where(high > s.high, one, s.n_high + where(high == s.high, one, 0)),
    )  # fmt: skip


@inline
def _block(x: Ptr, dy: Ptr, first: Vec, size: int, step: int, end: int, ahead: int, mode: Mode) -> Statistics:
    """Measure the vectors `step` apart among `size` values. Lanes are pooled if `first`, the first value, has one."""
    shift, zero = _shift(x, first, size, step, end, mode), zeros(x)
    s = Statistics(zero, zero, zero, zero, zero, zero, full(zero, math.inf), full(zero, -math.inf), zero, zero)
    i = rows = 0
    while i + lanes(x) <= size:
        prefetch(x, i + ahead)
        if mode.backward:
            prefetch(dy, i + ahead)
        v = log(x[i]) if mode.log else x[i]
        s, i, rows = _add(s, v - shift, dy[i], v, v), i + step, rows + 1
    n = zero + rows
    while i < size:
        v, live = value(x, i, end, mode), lane_numbers(zero) < size - i
        g = where(live, load(dy, i, end), 0)
        s = _add(s, where(live, v - shift, 0), g, where(live, v, math.inf), where(live, v, -math.inf))
        n, i = where(live, n + 1, n), i + step
    count = full(first, size) if lanes(first) == 1 else fold_sum(n, first)
    low, high = fold_min(s.low, first), fold_max(s.high, first)
    n_low, n_high = where(s.low == low, s.n_low, 0), where(s.high == high, s.n_high, 0)
    return Statistics(
        widen(count), widen(shift), widen(fold_sum(s.d, first)), widen(fold_sum(s.d_d, first)),
        widen(fold_sum(s.dy, first)), widen(fold_sum(s.dy_d, first)),
        widen(low), widen(high), widen(fold_sum(n_low, first)), widen(fold_sum(n_high, first)),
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
    """Write the statistics of `size` channels-last values to one column for each channel."""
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
