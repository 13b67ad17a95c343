"""The running sum along each plane, in float64. Its backward is the same sum on the mirror image of the tensor.

A *slab* is a plane, or a sample of channels-last planes. It is cut into pieces, and each adds its own sums to the total
of those before it. With fewer slabs than threads, a first launch finds the pieces' totals.

With gaps, `marks` is the forward's input: where it is NaN, nothing is added, and the result is NaN, or backward 0.
"""

import math
from typing import Any, NamedTuple

import torch

from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.numba.layers.ignored import Ignored, ignored_channels, restore
from demitasse.backends.numba.runtime.launch import Launch, Scratch, lane_count, worker_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, single, store, zeros
from demitasse.backends.numba.simd.static import Static
from demitasse.backends.numba.simd.vector import Vec, flip, full, slide, where, widen
from demitasse.backends.plan import Buffer, Plan

_PIECE = 16384
_SHORT = 32
_MOST_LANES = 16  # What `_scan` sums in four steps.


class Slabs(NamedTuple):
    total: int
    length: int
    pieces: int
    piece: int
    row: int  # Values that advance together: whole positions.
    pitch: int  # The size of a row of carries.
    stride: Any  # Static: between a plane's values if several fit in a vector, or else the lanes.
    mirrored: bool
    gaps: bool


@inline
def _load(x: Ptr, i: int, slabs: Slabs) -> Vec:
    if slabs.mirrored:
        return flip(widen(load(x, slabs.total - i - lanes(x), slabs.total)))
    return widen(load(x, i, slabs.total))


@inline
def _unless_gap(v: Vec, mark: Vec, is_sum: bool, slabs: Slabs) -> Vec:
    return where(mark == mark, v, math.nan if is_sum and not slabs.mirrored else 0.0) if slabs.gaps else v


@inline
def _read(x: Ptr, marks: Ptr, i: int, slabs: Slabs) -> Vec:
    return _unless_gap(_load(x, i, slabs), _load(marks, i, slabs), False, slabs)


@inline
def _write(y: Ptr, marks: Ptr, i: int, v: Vec, end: int, slabs: Slabs) -> None:
    v = _unless_gap(v, _load(marks, i, slabs), True, slabs)
    if slabs.mirrored:
        store(y + (slabs.total - end), end - i - lanes(y), flip(v), end)
    else:
        store(y, i, v, end)


@inline
def _plus_earlier(v: Vec, distance: int, row: int) -> Vec:
    return v + slide(full(v, 0), v, lanes(v) - distance, lanes(v)) if distance < row else v


@inline
def _scan(
    x: Ptr, marks: Ptr, y: Ptr, start: int, stop: int, end: int, bases: Ptr, carries: Ptr, slabs: Slabs, writes: bool
) -> None:
    """Lanes past a row spill into what is written next, up to `end`."""
    stride = slabs.stride
    if stride == lanes(x):
        for row in range(start, stop, slabs.row):
            for column in range(0, slabs.row, lanes(x)):
                carries[column] += _read(x, marks, row + column, slabs)
                if writes:
                    _write(y, marks, row + column, carries[column] + bases[column], end, slabs)
        return
    base, carry, row = bases[0], carries[0], lanes(x) // stride * stride
    for i in range(start, stop, row):
        # Written out: LLVM may leave a loop rolled, and `slide` is twenty times as slow by a variable.
        v = _plus_earlier(_plus_earlier(_read(x, marks, i, slabs), stride, row), 2 * stride, row)
        v = _plus_earlier(_plus_earlier(v, 4 * stride, row), 8 * stride, row)
        if writes:
            _write(y, marks, i, v + (carry + base), end, slabs)
        carry += slide(v, v, row - stride, stride)
    carries[0] = carry


@inline
def _running_sum(
    first: int, last: int, x: Ptr, marks: Ptr, y: Ptr, totals: Ptr,
    slabs: Slabs, together: int, writes: int, bases: Ptr, carries: Ptr, ignored: Ignored,
) -> None:  # fmt: skip
    first, last = first * together, last * together
    end = last // slabs.pieces * slabs.length + min(last % slabs.pieces * slabs.piece, slabs.length)
    slab, piece = divmod(first, slabs.pieces)
    for item in range(first, last):
        start = slab * slabs.length + piece * slabs.piece
        stop = min(start + slabs.piece, (slab + 1) * slabs.length)
        for column in range(0, slabs.row, lanes(x)):
            if piece and item > first:
                bases[column] += carries[column]
            else:
                bases[column] = zeros(bases)
                for earlier in range(item - piece * writes, item):
                    bases[column] += totals[earlier * slabs.pitch + column]
            carries[column] = zeros(carries)
        _scan(x, marks, y, start, stop, end, bases, carries, slabs, writes == 1)
        if not writes:
            for column in range(0, slabs.row, lanes(x)):
                totals[item * slabs.pitch + column] = carries[column]
        elif slabs.mirrored:
            restore(x, y, slabs.total - stop, slabs.total - start, ignored)
        else:
            restore(x, y, start, stop, ignored)
        slab, piece = (slab, piece + 1) if piece + 1 < slabs.pieces else (slab + 1, 0)


@inline
def _short_planes(first: int, last: int, x: Ptr, marks: Ptr, y: Ptr, slabs: Slabs, ignored: Ignored) -> None:
    """One value at a time, which needs no setting up."""
    length = slabs.length
    for plane in range(first * length, last * length, length):
        total = widen(zeros(single(x)))
        for t in range(length):
            i = plane + (length - 1 - t if slabs.mirrored else t)
            total += _unless_gap(widen(single(x)[i]), single(marks)[i], False, slabs)
            single(y)[i] = _unless_gap(total, single(marks)[i], True, slabs)
    restore(x, y, first * length, last * length, ignored)


def _add_launches(
    plan: Plan, tensors: tuple[Buffer, Buffer, Buffer], gaps: bool, ignored: tuple[int, ...], mirrored: bool
) -> None:
    """`tensors` are what is summed, the marks, and the result."""
    x, types = tensors[0].spec, [tensor.dtype for tensor in tensors]
    lanes, stride = min(lane_count(x.dtype, 2), _MOST_LANES), x.position_stride
    length, row = x.positions * stride, max(lanes // stride, 1) * stride
    piece = round_up(max(_PIECE, 64 * row), row)
    pieces, pitch = ceil_div(length, piece), round_up(row, lanes)
    static_stride = Static(stride if 2 * stride <= lanes else lanes)
    slabs = Slabs(x.size, length, pieces, piece, row, pitch, static_stride, mirrored, gaps)
    items = x.size // length * pieces
    if stride == 1 and length < _SHORT:
        arguments = *types, slabs, ignored_channels(x, ignored)
        plan.add(Launch(_short_planes, *arguments, items=items, cost=4 * x.size, lanes=lanes), *tensors)
        return

    def launch(together: int, writes: int) -> Launch:
        rows = [Scratch(torch.float64, pitch)] * 2
        arguments = *types, torch.float64, slabs, together, writes, *rows, ignored_channels(x, ignored)
        return Launch(_running_sum, *arguments, items=items // together, cost=2 * x.size, lanes=lanes)

    if pieces > 1 and 2 * (x.size // length) <= worker_count(x.size):
        totals = plan.temporary(items * pitch, torch.float64)
        plan.add(launch(1, 0), *tensors, totals)
        plan.add(launch(1, 1), *tensors, totals)
    else:
        plan.add(launch(pieces, 1), *tensors, tensors[2])


def forward(plan: Plan, x: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype) -> None:
    _add_launches(plan, (x, x, y), gaps, ignored, mirrored=False)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype
) -> None:
    _add_launches(plan, (dy, x, dx), gaps, ignored, mirrored=True)
