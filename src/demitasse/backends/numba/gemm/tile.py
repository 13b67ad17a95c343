"""The matrix kernel: a *tile* of sums, `ROWS` rows by one vector, that stays in registers along the whole depth.

Its right-hand factor is a *panel*: one vector wide, and stored row after row without gaps. Each step along the depth
takes one row of it, and `_add_term` is the one place that multiplies. The sums have the panel's working type; int32
factors are pairs of int16, for which see `int16.py`. Whatever else is done to a tile's rows goes through `each_row`, so
nothing but this file knows how many there are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from demitasse.backends.numba.runtime.launch import lane_count
from demitasse.backends.numba.simd.inlining import inline, inline_overload
from demitasse.backends.numba.simd.pairs import add_dots, holds_pairs
from demitasse.backends.numba.simd.pointer import Ptr, lanes, single, zeros
from demitasse.backends.numba.simd.vector import Vec, fma, keep_rolled

ROWS = 6  # Twelve sums, the panel's two registers and one factor fit in AVX2's sixteen registers.
WEIGHT_ROWS = 12  # Getting packed weights takes as long as multiplying this many rows with them.
_REGISTERS = 2  # Of a row.

Tile = tuple[Vec, ...]


def columns(dtype: torch.dtype) -> int:
    """Of a tile, and so of a panel."""
    return lane_count(dtype, _REGISTERS)


def each_row(body: Callable[..., Any]) -> Any:
    """Makes `body(row, *arguments)` a kernel's function of `arguments` that gives a tuple, with a value for each row.

    The rows are written out one by one. In a loop, the tuple could end up in memory and not in registers.
    """
    compiled = inline(body)

    @intrinsic
    def for_all_rows(typing: Any, *given: types.Type) -> Any:
        function = types.Dispatcher(compiled)
        one = typing.resolve_function_type(function, (types.int64, *given), {})
        result = types.UniTuple(one.return_type, ROWS)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
            call, arguments = context.get_function(function, one), cgutils.unpack_tuple(builder, values[0])
            rows = [call(builder, [ir.IntType(64)(row), *arguments]) for row in range(ROWS)]
            return context.make_tuple(builder, result, rows)

        return result(types.StarArgTuple.from_types(one.args[1:])), emit

    return for_all_rows


@each_row
def filled(row: int, v: Vec) -> Vec:
    return v


@each_row
def spaced(row: int, pitch: int) -> int:
    """The offsets of rows that are `pitch` apart."""
    return row * pitch


def _multiply_add(a: Vec, b: Vec, sums: Vec) -> Vec:
    raise NotImplementedError("vectors exist only inside kernels")


@inline_overload(_multiply_add)
def _(a: Any, b: Any, sums: Any) -> Callable[..., Vec]:
    own = add_dots if b.dtype == types.int32 else fma
    return lambda a, b, sums: own(a, b, sums)


@each_row
def _add_term(row: int, sums: Tile, a: Ptr, offsets: tuple[int, ...], b: Vec) -> Vec:
    return _multiply_add(single(a)[offsets[row]], b, sums[row])


@inline
def add_products(sums: Tile, a: Ptr, offsets: tuple[int, ...], step: int, panel: Ptr, depth: int) -> Tile:
    """To each row's sum, add `a[offsets[row] + k * step] * panel[k]` for each `k < depth`."""
    # Pairs leave no register spare, and in a longer loop LLVM then keeps some sums in memory.
    n, in_fours = lanes(panel), 0 if holds_pairs(panel) else depth & -4
    for k in range(0, in_fours, 4):
        keep_rolled()
        own_a, own_panel = a + k * step, panel + k * n
        sums = _add_term(_add_term(sums, own_a, offsets, own_panel[0]), own_a + step, offsets, own_panel[n])
        sums = _add_term(sums, own_a + 2 * step, offsets, own_panel[2 * n])
        sums = _add_term(sums, own_a + 3 * step, offsets, own_panel[3 * n])
    for k in range(in_fours, depth):
        keep_rolled()
        sums = _add_term(sums, a + k * step, offsets, panel[k * n])
    return sums


@inline
def products(a: Ptr, offsets: tuple[int, ...], step: int, panel: Ptr, depth: int) -> Tile:
    return add_products(filled(zeros(panel)), a, offsets, step, panel, depth)
