"""The statistics of planes, from one read.

Values are summed in blocks, which are added up in float64. The sums are of distances from a *shift*, so that the
variance cannot cancel however large the mean is, and a constant plane has none at all. The shift is the mean of the
blocks before. The first block tries its first value, and is summed again if that is over three deviations out.
"""

import math
from typing import Any, NamedTuple

from demitasse.backends.numba.simd.elementary import log
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, prefetch, quad, single, zeros
from demitasse.backends.numba.simd.vector import (
    Vec,
    convert,
    fma,
    fold_max,
    fold_min,
    fold_sum,
    full,
    keep_rolled,
    lane_numbers,
    maximum,
    minimum,
    some,
    where,
    widen,
)

BLOCK_ROWS = 128  # Terms that are summed in the working type.


class Mode(NamedTuple):
    """What is compiled in."""

    log: bool
    measures: bool
    center: bool
    stdev: bool
    range: bool
    gaps: bool
    pooled: bool
    weighted: bool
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
        table[4 * pitch] = s.dy
    if mode.backward and (mode.stdev or mode.range):
        table[5 * pitch] = s.dy_d
    if mode.range:
        table[6 * pitch], table[7 * pitch] = s.low, s.high
    if mode.range and mode.backward:
        table[8 * pitch], table[9 * pitch] = s.n_low, s.n_high


@inline
def _ties(a: Vec, n_a: Vec, b: Vec, n_b: Vec, best: Vec) -> Vec:
    return where(a == best, n_a, 0) + where(b == best, n_b, 0)


@inline
def merge(a: Statistics, b: Statistics, mode: Mode) -> Statistics:
    shift = where(a.n == 0, b.shift, a.shift) if mode.gaps else a.shift
    gap = b.shift - shift
    d = fma(b.n, gap, b.d)
    low, high = minimum(a.low, b.low), maximum(a.high, b.high)
    return Statistics(
        a.n + b.n, shift, a.d + d, a.d_d + fma(gap, b.d + d, b.d_d), a.dy + b.dy, a.dy_d + fma(gap, b.dy, b.dy_d),
        low, high, _ties(a.low, a.n_low, b.low, b.n_low, low), _ties(a.high, a.n_high, b.high, b.n_high, high),
    )  # fmt: skip


@inline
def merged(tables: Ptr, count: int, step: int, pitch: int, mode: Mode) -> Statistics:
    """The statistics of some tables that are `step` apart, as one."""
    s = read(tables, pitch)
    for n in range(1, count):
        keep_rolled()
        s = merge(s, read(tables + n * step, pitch), mode)
    return s


@inline
def _finite_or_zero(v: Vec) -> Vec:
    return where(abs(v) < math.inf, v, 0)


@inline
def _add(s: Statistics, raw: Vec, dy: Vec, inside: Vec, mode: Mode) -> Statistics:
    """`s` with the lanes that are `inside` of one more vector."""
    v = log(raw) if mode.log else raw
    live, one = inside & (v == v) if mode.gaps else inside, full(v, 1)
    d, g = where(live, v - s.shift, 0), where(live, dy, 0)
    u = where(inside, v, math.nan)  # The extremes skip it.
    return Statistics(
        s.n + where(live, one, 0), s.shift, s.d + d, fma(d, d, s.d_d), s.dy + g, fma(g, d, s.dy_d),
        minimum(u, s.low), maximum(u, s.high),
        where(u < s.low, one, s.n_low + where(u == s.low, one, 0)),
        where(u > s.high, one, s.n_high + where(u == s.high, one, 0)),
    )  # fmt: skip


@inline
def _sums(
    x: Ptr, dy: Ptr, shift: Vec, size: int, step: int, end: int, mode: Mode, meanwhile: Any, arguments: Any
) -> Statistics:
    """Of the vectors `step` apart among `size` values. Lanes are pooled if `shift` has one."""
    zero, lane = zeros(x), lane_numbers(zeros(x))
    s = Statistics(zero, shift, zero, zero, zero, zero, full(zero, math.inf), full(zero, -math.inf), zero, zero)
    i = rows = 0
    while i + lanes(x) <= size:
        keep_rolled()
        meanwhile(rows * lanes(x), *arguments)
        s, i, rows = _add(s, x[i], dy[i], lane >= 0, mode), i + step, rows + 1
    s = Statistics(s.n if mode.gaps else full(zero, rows), *s[1:])  # Which spares the loop a sum.
    while i < size:
        keep_rolled()
        s, i = _add(s, load(x, i, end), load(dy, i, end), lane < size - i, mode), i + step
    low, high = fold_min(s.low, shift), fold_max(s.high, shift)
    return Statistics(
        full(shift, size) if lanes(shift) == 1 and not mode.gaps else fold_sum(s.n, shift), shift,
        fold_sum(s.d, shift), fold_sum(s.d_d, shift), fold_sum(s.dy, shift), fold_sum(s.dy_d, shift), low, high,
        fold_sum(where(s.low == low, s.n_low, 0), shift), fold_sum(where(s.high == high, s.n_high, 0), shift),
    )  # fmt: skip


@inline
def _block(
    x: Ptr, dy: Ptr, first: Vec, size: int, step: int, end: int, table: Ptr, pitch: int, continues: bool,
    mode: Mode, meanwhile: Any, arguments: Any,
) -> None:  # fmt: skip
    """Write a block's statistics to the table; or, if it `continues` the planes there, add them to theirs."""
    shift, earlier = log(first) if mode.log else first, full(first, 0)
    if continues:
        before = read(table, pitch)
        shift, earlier = convert(before.shift + before.d / before.n, first), convert(before.n, first)
    tries = 1 if (continues or mode.range) and not mode.gaps else 3
    while True:
        s = _sums(x, dy, _finite_or_zero(shift), size, step, end, mode, meanwhile, arguments)
        tries -= 1
        is_far = s.d * s.d > 0.9 * s.n * s.d_d
        if not tries or not some(is_far & (8 * earlier < s.n) if mode.gaps else is_far):
            break
        shift = s.shift + s.d / s.n
    wide = Statistics(
        widen(s.n), widen(s.shift), widen(s.d), widen(s.d_d), widen(s.dy), widen(s.dy_d),
        widen(s.low), widen(s.high), widen(s.n_low), widen(s.n_high),
    )  # fmt: skip
    write(table, pitch, merge(read(table, pitch), wide, mode) if continues else wide, mode)


@inline
def measure_long_plane(
    x: Ptr, dy: Ptr, size: int, end: int, table: Ptr, pitch: int, mode: Mode, meanwhile: Any, arguments: Any
) -> None:
    """Write the statistics of `size` values in a row to one column. `end` values may be read.

    It calls `meanwhile(i, start, *arguments)` at least once for each whole vector, which lies at `start + i`.
    """
    start = 0
    while start < size:
        first, length = single(x)[start], min(BLOCK_ROWS * lanes(x), size - start)
        _block(
            x + start, dy + start, first, length, lanes(x), end - start, single(table), pitch, start > 0,
            mode, meanwhile, (start, *arguments),
        )  # fmt: skip
        start += length


@inline
def _nothing(i: int) -> None:
    pass


@inline
def measure_short_plane(x: Ptr, dy: Ptr, size: int, end: int, table: Ptr, pitch: int, mode: Mode) -> None:
    """As `measure_long_plane`, for one block at most."""
    _block(x, dy, single(x)[0], size, lanes(x), end, single(table), pitch, False, mode, _nothing, ())


@inline
def _fetch(i: int, x: Ptr, dy: Ptr, fetches: bool, mode: Mode) -> None:
    if fetches:
        prefetch(x, i)
        if mode.backward:
            prefetch(dy, i)


@inline
def measure_channels(
    x: Ptr, dy: Ptr, size: int, end: int, channels: int, table: Ptr, pitch: int, rows: int, fetches: bool, mode: Mode
) -> None:
    """Write the statistics of `size` channels-last values to one column for each channel, in blocks of `rows`.

    If it `fetches`, it asks for each next block in the order of memory, as the processor cannot foresee columns.
    """
    row = max(lanes(x) // channels, 1) * channels  # Few channels repeat across a vector.
    for start in range(0, size, rows * row):
        for c in range(0, row, lanes(x)):
            i, length = start + c, min(rows * row, size - start) - c
            ahead = start + (row + c) * rows
            _block(
                x + i, dy + i, load(x, i, end), length, row, end - i, table + c, pitch, start > 0,
                mode, _fetch, (x + ahead, dy + ahead, fetches, mode),
            )  # fmt: skip
    for c in range(0, channels if row > channels else 0, 4):
        write(quad(table) + c, pitch, merged(quad(table) + c, row // channels, channels, pitch, mode), mode)
