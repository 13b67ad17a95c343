"""The kernels of a rescale: for short planes, for long ones, and for channels-last.

A group is measured, its statistics become coefficients, and it is rescaled while it is still in the cache. An item of
work is a group where both phases are done at once, and otherwise a part.
"""

from typing import NamedTuple

from demitasse.backends.numba.layers.coefficients import (
    Coefficients,
    Constants,
    pool,
    read_coefficients,
    result,
    solve,
    weight_gradient,
)
from demitasse.backends.numba.layers.groups import Groups, own_parts, piece_size, start_of
from demitasse.backends.numba.layers.ignored import Ignored, restore
from demitasse.backends.numba.layers.statistics import (
    FIELDS,
    Mode,
    measure_channels,
    measure_long_plane,
    measure_short_plane,
    merged,
    read,
    write,
)
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, quad, single, store, zeros
from demitasse.backends.numba.simd.vector import keep_rolled, widen

MEASURE, APPLY, BOTH = range(3)
ALIGNED = 1024  # Planes of this length are written in whole lines of the cache.


class Work(NamedTuple):
    """All but `x`, `dy` and the result."""

    shared: Ptr  # The statistics, between two launches.
    shares: Ptr  # Gets each plane's part of the weight's gradient, and then of the bias's.
    weight: Ptr
    bias: Ptr
    statistics: Ptr  # A worker's own tables: one for each piece, and one each of the next two.
    pooled: Ptr
    coefficients: Ptr
    constants: Constants
    phase: int
    ignored: Ignored


@inline
def _copy_weights(weights: Ptr, row: Ptr, period: int) -> None:
    for c in range(0, period, 4):
        quad(row)[c] = widen(load(quad(weights), c, period))
    for c in range(4):
        single(row)[period + c] = single(row)[c]


@inline
def _set_up(first: int, last: int, groups: Groups, work: Work, mode: Mode) -> tuple[int, int]:
    """Gives the worker's first and last part."""
    if mode.weighted:
        _copy_weights(work.weight, work.constants.gain, work.constants.period)
        _copy_weights(work.bias, work.constants.bias, work.constants.period)
    if work.phase == BOTH:
        return first * groups.parts, min(last * groups.parts, groups.all_parts)
    return first, last


@inline
def _tables(group: int, groups: Groups, work: Work, mode: Mode) -> Ptr:
    """The statistics of a group's pieces."""
    is_shared = mode.measures and work.phase != BOTH
    return work.shared + group * groups.pieces * FIELDS * groups.pitch if is_shared else work.statistics


@inline
def _rows(mode: Mode) -> int:
    """How many of the coefficients it needs."""
    return 5 if mode.backward else 4 if mode.range else 3


@inline
def _prepare(group: int, groups: Groups, work: Work, mode: Mode) -> None:
    """Fill the table of coefficients for a group."""
    pitch, first, k, table = groups.pitch, group * groups.planes, work.constants, quad(work.coefficients)
    planes, channel = min(groups.planes, groups.all_planes - first), first % k.period
    measured = _tables(group, groups, work, mode)
    if mode.measures and groups.pieces > 1:
        for c in range(0, planes, 4):
            s = merged(quad(measured) + c, groups.pieces, FIELDS * pitch, pitch, mode)
            write(quad(work.statistics) + c, pitch, s, mode)
        measured = work.statistics
    if mode.pooled:
        pool(measured, work.pooled, pitch, planes, groups.pool, channel, k, mode)
    for c in range(0, planes, 4):
        own = read(quad(measured) + c, pitch)
        s = read(quad(work.pooled) + c, pitch) if mode.pooled else own
        solved = solve(s, k, quad(k.origin)[channel], quad(k.gain)[channel], quad(k.bias)[channel], zeros(table), mode)
        for row in range(_rows(mode)):
            table[row * pitch + c] = solved[row]
        if mode.weighted and mode.backward:
            store(quad(work.shares) + first, c, weight_gradient(own, s, k), planes)
            store(quad(work.shares) + (groups.all_planes + first), c, own.dy, planes)
        channel = 0 if k.period == 1 else channel + 4 if channel + 4 < k.period else (channel + 4) % k.period


@inline
def apply(x: Ptr, dy: Ptr, out: Ptr, start: int, stop: int, end: int, k: Coefficients, mode: Mode) -> None:
    """The last vector spills into what is written next, as far as `end`."""
    for i in range(start, stop, lanes(x)):
        keep_rolled()
        store(out, i, result(load(x, i, end), load(dy, i, end), k, mode), end)


@inline
def short_planes(first: int, last: int, x: Ptr, dy: Ptr, out: Ptr, groups: Groups, work: Work, mode: Mode) -> None:
    first, last = _set_up(first, last, groups, work, mode)
    size, pitch = groups.length, groups.pitch
    for group in range(first // groups.parts, (last - 1) // groups.parts + 1):
        (begin, stop), base, table = (
            own_parts(groups, group, first, last),
            group * groups.size,
            _tables(group, groups, work, mode),
        )
        if mode.measures and work.phase != APPLY:
            for plane in range(begin, stop):
                i = base + plane * size
                measure_short_plane(x + i, dy + i, size, groups.total - i, table + plane, pitch, mode)
        if work.phase != MEASURE:
            _prepare(group, groups, work, mode)
            for plane in range(begin, stop):
                i, k = base + plane * size, read_coefficients(single(work.coefficients) + plane, pitch)
                apply(x, dy, out, i, i + size, last * size, k, mode)
            restore(dy, out, base + begin * size, base + stop * size, work.ignored)


@inline
def _apply_meanwhile(i: int, start: int, x: Ptr, dy: Ptr, out: Ptr, size: int, k: Coefficients, mode: Mode) -> None:
    if start + i < size:
        out[start + i] = result(x[start + i], dy[start + i], k, mode)


@inline
def long_planes(first: int, last: int, x: Ptr, dy: Ptr, out: Ptr, groups: Groups, work: Work, mode: Mode) -> None:
    """A group is rescaled in the loop that measures the next, so that reading and writing overlap as in a copy."""
    first, last = _set_up(first, last, groups, work, mode)
    lag, pitch, end = int(work.phase == BOTH), groups.pitch, start_of(groups, last)
    for group in range(first // groups.parts, (last - 1) // groups.parts + 1 + lag):
        begin, stop = own_parts(groups, group, first, last)
        measured = stop if mode.measures and work.phase != APPLY else 0
        applied = 0
        if work.phase != MEASURE and (group - lag + 1) * groups.parts > first:
            applied = own_parts(groups, group - lag, first, last)[1]
            _prepare(group - lag, groups, work, mode)
        (plane, piece), i = divmod(begin, groups.pieces), start_of(groups, group * groups.parts + begin)
        for part in range(begin, max(measured, applied)):
            behind, size, done = i - lag * groups.size, piece_size(groups, piece), 0
            j = behind + (-behind & (lanes(x) - 1) if size >= ALIGNED else 0)
            k = read_coefficients(single(work.coefficients) + plane, pitch)
            if mode.measures and part < measured:
                done = (behind + size - j) & -lanes(x) if part < applied else 0
                table = _tables(group, groups, work, mode) + (piece * FIELDS * pitch + plane)
                meanwhile = x + j, dy + j, out + j, done, k, mode
                measure_long_plane(
                    x + i, dy + i, size, groups.total - i, table, pitch, mode, _apply_meanwhile, meanwhile
                )
            if part < applied:
                apply(x, dy, out, behind, j, end, k, mode)
                apply(x, dy, out, j + done, behind + size, end, k, mode)
                restore(dy, out, behind, behind + size, work.ignored)
            i += size
            plane, piece = (plane, piece + 1) if piece + 1 < groups.pieces else (plane + 1, 0)


@inline
def _apply_to_channels(x: Ptr, dy: Ptr, out: Ptr, size: int, groups: Groups, table: Ptr, mode: Mode) -> None:
    c, step, planes = 0, lanes(x) % groups.planes, groups.planes
    for i in range(0, size, lanes(x)):
        k = read_coefficients(table + c, groups.pitch)
        store(out, i, result(load(x, i, size), load(dy, i, size), k, mode), size)
        c = c + step - planes if c + step >= planes else c + step


@inline
def channels_last(first: int, last: int, x: Ptr, dy: Ptr, out: Ptr, groups: Groups, work: Work, mode: Mode) -> None:
    first, last = _set_up(first, last, groups, work, mode)
    planes, pitch, coefficients = groups.planes, groups.pitch, single(work.coefficients)
    for group in range(first // groups.parts, (last - 1) // groups.parts + 1):
        (begin, stop), base = own_parts(groups, group, first, last), group * groups.size
        if mode.measures and work.phase != APPLY:
            for piece in range(begin, stop):
                i, table = base + piece * groups.piece, _tables(group, groups, work, mode) + piece * FIELDS * pitch
                measure_channels(
                    x + i,
                    dy + i,
                    piece_size(groups, piece),
                    groups.total - i,
                    planes,
                    table,
                    pitch,
                    groups.rows,
                    groups.fetches > 0,
                    mode,
                )
        if work.phase == MEASURE:
            continue
        _prepare(group, groups, work, mode)
        for row in range(0, _rows(mode) * pitch, pitch):  # A vector can start at any channel, and wrap around.
            for c in range(row, row + lanes(x)):
                coefficients[c + planes] = coefficients[c]
        for piece in range(stop - 1, begin - 1, -1):  # What was measured last is still in the cache.
            i, size = base + piece * groups.piece, piece_size(groups, piece)
            _apply_to_channels(x + i, dy + i, out + i, size, groups, work.coefficients, mode)
            restore(dy, out, i, i + size, work.ignored)


@inline
def sum_over_batch(first: int, last: int, shares: Ptr, dweight: Ptr, dbias: Ptr, channels: int, total: int) -> None:
    for c in range(first * lanes(shares), last * lanes(shares), lanes(shares)):
        weight = bias = zeros(shares)
        for i in range(c, total, channels):
            weight, bias = weight + load(shares, i, total), bias + load(shares + total, i, total)
        store(dweight, c, weight, channels)
        store(dbias, c, bias, channels)
