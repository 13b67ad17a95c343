"""Total variation.

Each value has the differences u, to its right-hand neighbour, and v, to the one below, which are 0 where they do not
count. The backward streams the loss's derivatives by u and v through two rings, and gathers four of them a value.
"""

from typing import NamedTuple

import torch

from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.layers import stencil
from demitasse.backends.numba.layers.stencil import Axis, Ring, Runs, advance, all_reach, get, locate, places, put
from demitasse.backends.numba.runtime.launch import Launch, lane_count, written
from demitasse.backends.numba.simd.elementary import Exponent, exponent, power
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, prefetch, single, store, zeros
from demitasse.backends.numba.simd.vector import Vec, copysign, fma, fold_sum, full, lane_numbers, where, widen
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec, working_type

_RUN = 1024
_PIECE = 4096  # Terms that are summed in the working type.
_AHEAD = 1024


class Grid(NamedTuple):
    along: Axis
    down: Axis
    total: int
    entry: int  # The number of values that share one result.


class Formula(NamedTuple):
    isotropic: bool
    quadratic: bool
    beta: float
    scale: float
    exponent: Exponent


@inline
def _differences(x: Ptr, i: int, column: int, row: int, grid: Grid, isotropic: bool) -> tuple[Vec, Vec]:
    along, down = grid.along, grid.down
    prefetch(x, i + down.stride + _AHEAD)
    if all_reach(down, row, 0, down.stride):
        u, v = x[i] - x[i + along.stride], x[i] - x[i + down.stride]
    else:
        here, below = load(x, i, grid.total), places(down, row) < down.period - down.stride
        u = here - load(x, i + along.stride, grid.total)
        u = where(below, u, 0) if isotropic else u
        v = where(below, here - load(x, i + down.stride, grid.total), 0)
    if all_reach(along, column, 0, along.stride):
        return u, v
    beside = places(along, column) < along.period - along.stride
    return where(beside, u, 0), where(beside, v, 0) if isotropic else v


@inline
def _power_or_zero(t: Vec, p: Exponent) -> Vec:
    return where(t == 0, 0, power(where(t == 0, 1, t), p))


@inline
def _term(u: Vec, v: Vec, formula: Formula) -> Vec:
    if formula.quadratic:
        return fma(u, u, v * v)
    if formula.isotropic:
        return _power_or_zero(fma(u, u, v * v), formula.exponent)
    return _power_or_zero(abs(u), formula.exponent) + _power_or_zero(abs(v), formula.exponent)


@inline
def _derivatives(u: Vec, v: Vec, formula: Formula) -> tuple[Vec, Vec]:
    """The term's derivatives by u and v, over β."""
    if formula.quadratic:
        return u, v
    if formula.isotropic:
        weight = _power_or_zero(fma(u, u, v * v), formula.exponent)
        return weight * u, weight * v
    return copysign(_power_or_zero(abs(u), formula.exponent), u), copysign(_power_or_zero(abs(v), formula.exponent), v)


@inline
def _forward(first: int, last: int, x: Ptr, y: Ptr, sums: Ptr, grid: Grid, formula: Formula, pieces: int) -> None:
    """An item is a piece of an entry. Its sum is the result if it is the only piece, and goes to `sums` otherwise."""
    for item in range(first, last):
        entry = item // pieces
        start = entry * grid.entry + (item - entry * pieces) * _PIECE
        stop = min(start + _PIECE, (entry + 1) * grid.entry)
        column, row, total = start % grid.along.period, start % grid.down.period, zeros(x)
        for i in range(start, stop, lanes(x)):
            u, v = _differences(x, i, column, row, grid, formula.isotropic)
            term = _term(u, v, formula)
            total += term if i + lanes(x) <= stop else where(lane_numbers(term) < stop - i, term, 0)
            column, row = advance(grid.along, column), advance(grid.down, row)
        result = widen(fold_sum(total, single(x))) * formula.scale
        if pieces == 1:
            single(y)[item] = result
        else:
            single(sums)[item] = result


@inline
def _add_pieces(first: int, last: int, x: Ptr, y: Ptr, sums: Ptr, pieces: int) -> None:
    for entry in range(first, last):
        total = zeros(sums)
        for i in range(0, pieces, lanes(sums)):
            total += load(sums + entry * pieces, i, pieces)
        single(y)[entry] = fold_sum(total, single(y))


@inline
def _entry_weights(dy: Ptr, entry: int, room: int, grid: Grid) -> Vec:
    """`dy` for each lane of a vector that starts `room` values before the end of an entry."""
    weights = full(zeros(dy), single(dy)[entry])
    while room < lanes(dy) and (entry + 1) * grid.entry < grid.total:
        entry += 1
        weights = where(lane_numbers(weights) >= room, single(dy)[entry], weights)
        room += grid.entry
    return weights


@inline
def _backward(
    first: int, last: int, x: Ptr, dy: Ptr, dx: Ptr,
    grid: Grid, formula: Formula, each: bool, runs: Runs, by_u: Ring, by_v: Ring,
) -> None:  # fmt: skip
    factor = formula.beta * formula.scale
    weight = full(zeros(dy), single(dy)[0] * factor)
    for run in range(first + -grid.down.stride // runs.width, last):
        if run < 0:
            for i in range(run * runs.width, (run + 1) * runs.width, lanes(x)):
                put(by_u, i, zeros(x))
                put(by_v, i, zeros(x))
            continue
        start, stop = locate(runs, run)
        column, row, entry = start % grid.along.period, start % grid.down.period, start // grid.entry
        for i in range(start, stop, lanes(x)):
            u, v = _differences(x, i, column, row, grid, formula.isotropic)
            u, v = _derivatives(u, v, formula)
            if each:
                while i >= (entry + 1) * grid.entry:
                    entry += 1
                weights = _entry_weights(dy, entry, (entry + 1) * grid.entry - i, grid) * factor
                # An entry's `dy` must not reach the next entry, even if it is NaN.
                u, v = where(u == 0, 0, u * weights), where(v == 0, 0, v * weights)
            put(by_u, i, u)
            put(by_v, i, v)
            column, row = advance(grid.along, column), advance(grid.down, row)
        if run >= first:
            for i in range(start, stop, lanes(x)):
                total = (
                    get(by_u, i) - get(by_u, i - grid.along.stride) + (get(by_v, i) - get(by_v, i - grid.down.stride))
                )
                store(dx, i, total if each else total * weight, stop)


def _describe(x: Spec, beta: float, isotropic: bool, reduction: str, order: int, lanes: int) -> tuple[Grid, Formula]:
    """`order` is 0 for the loss and 1 for its derivative."""
    (height, width), stride = x.shape[-2:], x.position_stride
    entry = x.size // x.shape[0] if reduction == "none" else x.size
    grid = Grid(stencil.axis(stride, width, lanes), stencil.axis(width * stride, height, lanes), x.size, entry)
    p = exponent((beta / 2 if isotropic else beta) - order, working_type(x.dtype))
    return grid, Formula(isotropic, beta == 2, beta, 1 / x.size if reduction == "mean" else 1.0, p)


def forward(plan: Plan, x: Buffer, y: Buffer, beta: float, isotropic: bool, reduction: str) -> None:
    lanes = lane_count(x.dtype, 4)
    grid, formula = _describe(x.spec, beta, isotropic, reduction, 0, lanes)
    entries, pieces, types = x.spec.size // grid.entry, ceil_div(grid.entry, _PIECE), (x.dtype, y.dtype, torch.float64)
    terms = Launch(_forward, *types, grid, formula, pieces, items=entries * pieces, cost=x.spec.size, lanes=lanes)
    if pieces == 1:
        plan.add(terms, x, y, y)
        return
    total = Launch(_add_pieces, *types, pieces, items=entries, cost=entries * pieces, lanes=lanes)
    sums = plan.temporary(entries * pieces, torch.float64)
    plan.add(terms, x, y, sums)
    plan.add(total, x, y, sums)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, beta: float, isotropic: bool, reduction: str) -> None:
    lanes, runs = lane_count(x.dtype, 4), stencil.runs(x.spec.size, _RUN)
    grid, formula = _describe(x.spec, beta, isotropic, reduction, 1, lanes)
    rings = (stencil.ring(dy.dtype, axis.stride + _RUN, lanes) for axis in (grid.along, grid.down))
    arguments = x.dtype, dy.dtype, written(dx.spec), grid, formula, reduction == "none", runs, *rings
    plan.add(Launch(_backward, *arguments, items=runs.number, cost=3 * x.spec.size, lanes=lanes), x, dy, dx)
