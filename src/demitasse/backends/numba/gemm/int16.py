"""Factors of the matrix kernel in 16-bit integers, of which a processor multiplies up to twice as many at a time.

Each row of the left factor, and each column of the right, is scaled to a Euclidean length of `LENGTH` and rounded. So
no value is past int16, and by the Cauchy-Schwarz inequality no sum is past int32, whatever the depth and the outliers.
Values go in pairs along the depth. A panel has one more row before them: the float32 *units* of its columns, which
are their lengths over `LENGTH²`. A sum, times its row's length and its column's unit, is the product.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from numba import types
from torch import Tensor

from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.gemm.tile import Tile, each_row, products
from demitasse.backends.numba.simd.inlining import inline, inline_overload
from demitasse.backends.numba.simd.pointer import Ptr, as_floats, as_shorts, lanes, load, single, zeros
from demitasse.backends.numba.simd.vector import (
    Vec,
    convert,
    every,
    fma,
    fold_sum,
    free_registers,
    keep_rolled,
    lane_numbers,
    maximum,
    reinterpret,
    sqrt,
    where,
)

LENGTH = 32_700.0  # With room for the rounding of the lengths themselves.
SHORTEST = 1e-33  # Of a length, so that `LENGTH` over it is finite.
_ROUNDING = 1.5 * 2**23  # After adding this, the low bits of a float32 are the nearest integer.


def by_factor_type(floats: Any, pairs: Any) -> Callable[..., Any]:
    """A kernel's function that is one of these two, by the type of factor that its first argument points to."""

    def stub(*arguments: Any) -> Any:
        raise NotImplementedError("vectors exist only inside kernels")

    @inline_overload(stub)
    def _(*given: Any) -> Callable[..., Any]:
        own = pairs if given[0].vector.dtype == types.int32 else floats
        return lambda *arguments: own(*arguments)

    return stub


class Runs(NamedTuple):
    """Where a row of a left factor is: in `down` by `across` runs of adjacent values."""

    length: int
    down: int
    down_pitch: int
    across: int
    across_pitch: int


@inline
def _squares(row: Ptr, runs: Runs, end: int, factor: float) -> Vec:
    total, whole = zeros(row), runs.length & -lanes(row)
    is_in_rest = lane_numbers(total) < runs.length - whole
    for a in range(runs.down):
        for b in range(runs.across):
            keep_rolled()
            start = a * runs.down_pitch + b * runs.across_pitch
            for c in range(start, start + whole, lanes(row)):
                keep_rolled()
                v = row[c] * factor
                total = fma(v, v, total)
            if whole < runs.length:
                v = where(is_in_rest, load(row, start + whole, end), 0) * factor
                total = fma(v, v, total)
    return fold_sum(total, zeros(single(row)))


@inline
def length_of(row: Ptr, runs: Runs, end: int) -> Vec:
    """`end` values may be read."""
    squares = _squares(row, runs, end, 1.0)
    if every(squares > 1e-30) and every(squares < 1e38):
        return sqrt(squares)
    factor = 2.0**-80 if every(squares > 1) else 2.0**80  # Brings them into the range of float32.
    return maximum(SHORTEST, sqrt(_squares(row, runs, end, factor)) / factor)


@inline
def round_row(row: Ptr, runs: Runs, end: int, length: Vec, pairs: Ptr) -> None:
    """It writes up to a vector past the row. One such value may meet a panel's padding, which is 0."""
    scale, out = LENGTH / length, as_shorts(pairs)
    for a in range(runs.down):
        for b in range(runs.across):
            start = a * runs.down_pitch + b * runs.across_pitch
            for c in range(0, runs.length, lanes(row)):
                keep_rolled()
                out[c] = reinterpret(fma(load(row, start + c, end), scale, _ROUNDING))
            out = out + runs.length


@inline
def paired(first: Vec, second: Vec, scale: Vec) -> Vec:
    """Two rows of a right factor as one of a panel."""
    return reinterpret(fma(first, scale, _ROUNDING)) & 0xFFFF ^ reinterpret(fma(second, scale, _ROUNDING)) << 16


@inline
def units_of(scale: Vec) -> Vec:
    return reinterpret(1 / LENGTH / scale)


@inline
def round_panel(source: Ptr, pitch: int, depth: int, panel: Ptr) -> None:
    """From `depth` rows of floats."""
    largest, squares, n = zeros(source) + SHORTEST, zeros(source), lanes(panel)
    for k in range(depth):
        largest = maximum(abs(source[k * pitch]), largest)
    unit = 1 / largest  # Brings the squares into the range of float32.
    for k in range(depth):
        v = source[k * pitch] * unit
        squares = fma(v, v, squares)
    scale = LENGTH * unit / sqrt(maximum(1, squares))
    panel[0] = units_of(scale)
    for k in range(0, depth, 2):
        second = source[(k + 1) * pitch] if k + 1 < depth else zeros(source)
        panel[(1 + k // 2) * n] = paired(source[k * pitch], second, scale)


def panel_rows(depth: int) -> int:
    return 1 + ceil_div(depth, 2)


def scales_of(squares: Tensor) -> Tensor:
    """What to multiply columns by, from the float64 sums of their squares."""
    return (LENGTH / squares.sqrt().clamp(min=SHORTEST)).float()


def panels_of(panels: Tensor) -> Tensor:
    """From `(..., depth, lanes)` of float32."""
    scales = scales_of(torch.linalg.vector_norm(panels, dim=-2, keepdim=True, dtype=torch.float64).square())
    values = F.pad((panels * scales).round_().to(torch.int16), (0, 0, 0, panels.shape[-2] % 2))
    pairs = torch.stack([values[..., ::2, :], values[..., 1::2, :]], -1).view(torch.int32)[..., 0]
    return torch.cat([(1 / LENGTH / scales).view(torch.int32), pairs], -2)


@inline
def scaled(sums: Vec, length: Ptr, panel: Ptr, onto: Vec) -> Vec:
    """`onto` plus the products that a row's sums stand for."""
    units = as_floats(panel)[0]
    return fma(convert(sums, units) * units, single(length)[0], onto)


@each_row
def scaled_tile(row: int, sums: Tile, lengths: Ptr, panel: Ptr, onto: Vec) -> Vec:
    return scaled(sums[row], lengths + row, panel, onto)


@inline
def sums_of(a: Ptr, offsets: tuple[int, ...], panel: Ptr, depth: int) -> Tile:
    free_registers()
    return products(a, offsets, 1, panel + lanes(panel), depth + 1 >> 1)
