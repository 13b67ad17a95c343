"""Copies of float32 that put the values in another order. Each launch takes `x` and `y`."""

from typing import NamedTuple

import torch

from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.runtime.launch import Launch, cached, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, four_columns, lanes, single, store
from demitasse.backends.numba.simd.vector import keep_rolled

_LANES = lane_count(torch.float32, 1)
_TILE = 64  # Rows and columns that are transposed together.


class Grid(NamedTuple):
    """Run `(i, j, k)` starts at `first + i * outer + j * middle + k * inner`."""

    first: int
    outer: int
    middle: int
    inner: int


@inline
def _copy_run(x: Ptr, y: Ptr, length: int) -> None:
    """Without a store of part of a vector, which is slow."""
    if length < lanes(x):
        for i in range(length):
            keep_rolled()
            single(y)[i] = single(x)[i]
        return
    for i in range(0, length - lanes(x), lanes(x)):
        keep_rolled()
        y[i] = x[i]
    y[length - lanes(x)] = x[length - lanes(x)]


@inline
def _copy_runs(first: int, last: int, x: Ptr, y: Ptr, counts: tuple[int, ...], source: Grid, target: Grid) -> None:
    _, middle, inner, length = counts
    for i in range(first, last):
        for j in range(middle):
            a = x + (source.first + i * source.outer + j * source.middle)
            b = y + (target.first + i * target.outer + j * target.middle)
            for k in range(inner):
                _copy_run(a + k * source.inner, b + k * target.inner, length)


@cached
def runs(counts: tuple[int, int, int, int], source: tuple[int, ...], target: tuple[int, ...]) -> Launch:
    """`counts` are those along the axes of the two grids, and then the length of a run."""
    arguments = torch.float32, torch.float32, counts, Grid(*source), Grid(*target)
    cost = counts[0] * counts[1] * counts[2] * (counts[3] + _LANES)
    return Launch(_copy_runs, *arguments, items=counts[0], cost=cost, lanes=_LANES)


@inline
def _transpose(first: int, last: int, x: Ptr, y: Ptr, rows: int, columns: int) -> None:
    down, across = (rows + _TILE - 1) // _TILE, (columns + _TILE - 1) // _TILE
    for item in range(first, last):
        matrix, tile = divmod(item, down * across)
        top, left = tile // across * _TILE, tile % across * _TILE
        source, target = x + matrix * rows * columns, y + matrix * rows * columns
        bottom, right = min(top + _TILE, rows), min(left + _TILE, columns)
        for j in range(left, right - 3, 4):
            out = target + j * rows
            for start in range(top, bottom, lanes(x)):
                r = max(min(start, rows - lanes(x)), 0)  # The last vector overlaps the one before.
                a, b, c, d = four_columns(source + (r * columns + j), columns, rows - r)
                store(out, r, a, rows)
                store(out + rows, r, b, rows)
                store(out + 2 * rows, r, c, rows)
                store(out + 3 * rows, r, d, rows)
        for j in range(right & -4, right):
            for r in range(top, bottom):
                single(target)[j * rows + r] = single(source)[r * columns + j]


@cached
def transposed(matrices: int, rows: int, columns: int) -> Launch:
    items, cost = matrices * ceil_div(rows, _TILE) * ceil_div(columns, _TILE), 2 * matrices * rows * columns
    return Launch(_transpose, torch.float32, torch.float32, rows, columns, items=items, cost=cost, lanes=_LANES)
