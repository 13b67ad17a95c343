"""y = (v - origin) / spread * gain + bias, where v is x or its logarithm, and origin and spread may be a plane's own.

Planes are taken in groups: a few contiguous ones, or those of a channels-last sample. A group is measured, its
statistics become coefficients, and it is rescaled while it is still in the cache. Long ones are cut into pieces; with
fewer groups than threads, measuring the pieces is a launch of its own.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from demitasse.backends.geometry import ceil_div, rescaled_planes, round_up
from demitasse.backends.numba.layers import statistics
from demitasse.backends.numba.layers.ignored import Ignored, ignored_channels, restore
from demitasse.backends.numba.layers.statistics import FIELDS, Mode, Statistics, measure_channels, measure_plane, merge
from demitasse.backends.numba.runtime.launch import Launch, Scratch, lane_count, piece_count, written
from demitasse.backends.numba.simd.elementary import log
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, prefetch, quad, single, store, zeros
from demitasse.backends.numba.simd.vector import Vec, convert, fma, full, inline, sqrt, where, widen
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec, working_type

_GROUP = 4096  # Values in a group of small planes.
_PIECE = 16384
_MEASURE, _APPLY, _BOTH = range(3)


class Groups(NamedTuple):
    channels_last: bool
    measures: bool
    planes: int  # In a group.
    all_planes: int
    positions: int
    length: int  # What is cut into pieces: a plane, or a channels-last sample.
    pieces: int
    piece: int
    pitch: int  # Of the tables, which have a column for each plane of a group.


class Constants(NamedTuple):
    """Each repeats after `period` planes, and is stored far enough to load a vector at any of them."""

    period: int
    eps: float
    origin: Ptr
    gain: Ptr
    bias: Ptr


class Coefficients(NamedTuple):
    """Forward, y = (v - origin) / c * a + b, with c for a range alone.

    Backward, dv = (dy - e) a + (v - origin) b + c; or for a range dy a + [v = origin] b + [v = e] c.
    """

    origin: Vec
    a: Vec
    b: Vec
    c: Vec
    e: Vec


@inline
def _solve_range(s: Statistics, gain: Vec, bias: Vec, mode: Mode) -> Coefficients:
    span = where(s.d == s.d, s.high - s.low, math.nan)  # The extremes skip NaN, but the sum does not.
    flat = span == 0
    if not mode.backward:
        return Coefficients(s.low, gain, bias, where(flat, 1, span), s.high)
    a = where(flat, 0, gain / span)
    stretch = where(flat, 0, a * fma(s.shift - s.low, s.dy, s.dy_d) / span)
    return Coefficients(s.low, a, (stretch - a * s.dy) / s.n_low, -stretch / s.n_high, s.high)


@inline
def _solve(s: Statistics, constants: Constants, channel: int, like: Vec, mode: Mode) -> Coefficients:
    origin, gain, bias = quad(constants.origin)[channel], quad(constants.gain)[channel], quad(constants.bias)[channel]
    if mode.range:
        return _solve_range(s, gain, bias, mode)
    zero, offset = full(gain, 0), s.d / s.n
    variance = s.d_d / s.n - offset * offset
    std = where(variance <= 0, 0, sqrt(variance))
    spread = where(std + constants.eps == 0, 1, std + constants.eps) if mode.stdev else zero + 1
    a = gain / spread
    # The origin is split into a number of the working type, and a rest that goes into the constant term.
    base, extra = (s.shift, offset) if mode.center or mode.backward else (origin, zero)
    rounded = widen(convert(base + extra, like))
    rest = where(abs(rounded) < math.inf, base - rounded + extra, 0)
    if not mode.backward:
        return Coefficients(rounded, a, bias - rest * a, zero, zero)
    mean_dy = s.dy / s.n if mode.center else zero
    if not mode.stdev:
        return Coefficients(zero, a, zero, zero, mean_dy)
    moment = fma(-offset if mode.center else s.shift - origin, s.dy, s.dy_d)
    b = where(std == 0, 0, -a * moment / (spread * s.n * std))
    return Coefficients(rounded, a, b, -rest * b, mean_dy)


@inline
def _result(x: Ptr, dy: Ptr, i: int, end: int, table: Coefficients, mode: Mode) -> Vec:
    raw = load(x, i, end)
    v = log(raw) if mode.log else raw
    origin, a, b, c, e = table
    if not mode.backward:
        return fma((v - origin) / c if mode.range else v - origin, a, b)
    g = load(dy, i, end) - e if mode.center else load(dy, i, end)
    if mode.range:
        one = full(v, 1)
        dv = fma(g, a, fma(where(v == origin, one, 0), b, where(v == e, one, 0) * c))
    else:
        dv = fma(g, a, fma(v - origin, b, c)) if mode.stdev else g * a
    return dv / raw if mode.log else dv


@inline
def _coefficients(table: Ptr, pitch: int) -> Coefficients:
    return Coefficients(table[0], table[pitch], table[2 * pitch], table[3 * pitch], table[4 * pitch])


@inline
def _prepare(
    measured: Ptr, group: int, planes: int, groups: Groups, constants: Constants, table: Ptr, mode: Mode
) -> None:
    """Fill a table with the coefficients of a group, from the statistics of its pieces."""
    pitch, narrow = groups.pitch, quad(table)
    for c in range(0, planes, lanes(narrow)):
        s = statistics.read(quad(measured) + c, pitch) if groups.measures else statistics.unknown(widen(zeros(narrow)))
        for piece in range(1, groups.pieces if groups.measures else 0):
            s = merge(s, statistics.read(quad(measured) + (piece * FIELDS * pitch + c), pitch))
        solved = _solve(s, constants, (group * groups.planes + c) % constants.period, zeros(narrow), mode)
        for field in range(len(solved)):
            narrow[field * pitch + c] = solved[field]
    if groups.channels_last:  # A vector can start at any channel, and wrap around.
        for field in range(5 if mode.backward else 4):
            for c in range(field * pitch, field * pitch + lanes(table)):
                single(table)[c + planes] = single(table)[c]


@inline
def _apply(x: Ptr, dy: Ptr, out: Ptr, size: int, planes: int, groups: Groups, table: Ptr, mode: Mode) -> int:
    """Rescale a piece of `size` values of each plane, or of them all if channels-last. Gives the number written."""
    if groups.channels_last:
        c, step = 0, lanes(x) % planes
        for i in range(0, size, lanes(x)):
            prefetch(x, i + 1024)
            store(out, i, _result(x, dy, i, size, _coefficients(table + c, groups.pitch), mode), size)
            c = c + step - planes if c + step >= planes else c + step
        return size
    end = planes * size
    for plane in range(planes):
        coefficients = _coefficients(single(table) + plane, groups.pitch)
        for i in range(plane * size, (plane + 1) * size, lanes(x)):  # The last vector spills into the next plane.
            prefetch(x, i + min(end, 16384))
            store(out, i, _result(x, dy, i, end, coefficients, mode), end)
    return end


@inline
def _rescale(
    first: int, last: int, x: Ptr, dy: Ptr, out: Ptr, shared: Ptr,
    groups: Groups, constants: Constants, mode: Mode, phase: int, own: Ptr, table: Ptr, ignored: Ignored,
) -> None:  # fmt: skip
    """An item is a group where both phases are done at once, and otherwise a piece of one."""
    total, table_size = groups.all_planes * groups.positions, FIELDS * groups.pitch
    together, prepared = groups.pieces if phase == _BOTH else 1, -1
    for turn in range(first, last):
        item = turn if phase != _APPLY else first + last - 1 - turn  # What was measured last is still in the cache.
        group, begin = (item, 0) if phase == _BOTH else divmod(item, groups.pieces)
        planes = min(groups.planes, groups.all_planes - group * groups.planes)
        measured = own if phase == _BOTH else shared + group * groups.pieces * table_size
        base = group * groups.planes * groups.positions
        for piece in range(begin, begin + together if groups.measures and phase != _APPLY else 0):
            start, size = base + piece * groups.piece, min(groups.piece, groups.length - piece * groups.piece)
            into = measured + piece * table_size
            if groups.channels_last:
                measure_channels(x + start, dy + start, size, total - start, planes, into, groups.pitch, mode)
            else:
                for plane in range(planes):
                    i = start + plane * size
                    measure_plane(x + i, dy + i, size, total - i, into + plane, groups.pitch, mode)
        for piece in range(begin + together - 1 if phase != _MEASURE else -1, begin - 1, -1):
            if group != prepared:
                _prepare(measured, group, planes, groups, constants, table, mode)
                prepared = group
            start, size = base + piece * groups.piece, min(groups.piece, groups.length - piece * groups.piece)
            length = _apply(x + start, dy + start, out + start, size, planes, groups, table, mode)
            restore(dy, out, start, start + length, ignored)


def _groups(x: Spec, measures: bool, across: bool, by_channel: bool, backward: bool) -> tuple[Groups, int]:
    """The groups and the lanes to use."""
    _, positions, stride = rescaled_planes(x, measures, across, by_channel)
    channels_last = stride > 1
    is_long = stride >= 64 if channels_last else positions >= 256
    lanes = lane_count(x.dtype, 4 if is_long and not backward else 2)  # The backward has twice the sums to hold.
    planes = stride if channels_last else min(max(_GROUP // positions, 1), 256)
    length = positions * stride
    pieces = min(max(length // max(_PIECE, 512 * stride), 1), 64 if measures else length)
    piece = round_up(ceil_div(length, 1 << pieces.bit_length() - 1), lanes * stride) if pieces > 1 else length
    pitch = round_up(planes, lanes) + 2 * lanes if channels_last else round_up(planes, 4)
    sizes = planes, x.size // positions, positions, length, ceil_div(length, piece), piece, pitch
    return Groups(channels_last, measures, *sizes), lanes


def _add_launches(
    plan: Plan, buffers: tuple[Buffer, Buffer, Buffer], backward: bool,
    log: bool, center: bool, spread: str, eps: float, across: bool,
    origin: tuple[float, ...], gain: tuple[float, ...], bias: tuple[float, ...],
    ignored: tuple[int, ...], _: torch.dtype,
) -> None:  # fmt: skip
    """`buffers` are `x`, `dy` and `dx`; or for the forward, `x` twice and `y`."""
    x, dy, out = (buffer.spec for buffer in buffers)
    mode = Mode(log, center, spread == "stdev", spread == "range", backward)
    measures, period = center or spread != "none", max(map(len, (origin, gain, bias)))
    groups, lanes = _groups(x, measures, across, period > 1, backward)
    constants = Constants(
        period, eps, *(np.array((row * (period + 4))[: period + 4], float) for row in (origin, gain, bias))
    )
    aligned = not ignored and (groups.channels_last or groups.positions % 16 == 0)
    types = x.dtype, dy.dtype, written(out, aligned)
    count, cost = ceil_div(groups.all_planes, groups.planes), x.size * (1 + log + measures)
    measured = groups.pieces * FIELDS * groups.pitch

    def launch(phase: int) -> Launch:
        tables = (
            Scratch(torch.float64, measured if phase == _BOTH else 0),
            Scratch(working_type(x.dtype), 5 * groups.pitch),
        )
        arguments = *types, torch.float64, groups, constants, mode, phase, *tables, ignored_channels(x, ignored)
        return Launch(
            _rescale, *arguments, items=count if phase == _BOTH else count * groups.pieces, cost=cost, lanes=lanes
        )

    if measures and groups.pieces > 1 and piece_count(count, cost // 8) > 1:
        shared = plan.temporary(count * measured, torch.float64)
        plan.add(launch(_MEASURE), *buffers, shared)
        plan.add(launch(_APPLY), *buffers, shared)
    else:
        plan.add(launch(_BOTH if measures else _APPLY), *buffers, buffers[2])


def forward(plan: Plan, x: Buffer, y: Buffer, *arguments: Any) -> None:
    _add_launches(plan, (x, x, y), False, *arguments)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, *arguments: Any) -> None:
    _add_launches(plan, (x, dy, dx), True, *arguments)
