"""Softmax of float32 rows, such as the channels of each pixel. Forward only.

A vector that starts in one row spills into the next, which is written later.
"""

import math

import torch

from demitasse.backends.numba.copies import arrangement
from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, lane_count
from demitasse.backends.numba.simd.elementary import fraction_exp
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, single, store, zeros
from demitasse.backends.numba.simd.vector import Vec, fold_max, fold_sum, keep_rolled, maximum
from demitasse.backends.plan import Buffer, Plan

_LANES = lane_count(torch.float32, 1)
_BLOCK = 2048  # Values whose exponentials are taken in one go, which fills the lanes however short the rows are.


@inline
def _largest_and_sum(x: Ptr, length: int) -> tuple[Vec, Vec]:
    whole, one = length & -lanes(x), single(x)
    largest, total = zeros(one) - math.inf, zeros(one)
    if whole:
        most, sums = x[0], x[0]
        for i in range(lanes(x), whole, lanes(x)):
            keep_rolled()
            most, sums = maximum(x[i], most), sums + x[i]
        largest, total = fold_max(most, one), fold_sum(sums, one)
    for i in range(whole, length):
        keep_rolled()
        largest, total = maximum(one[i], largest), total + one[i]
    return largest, total


@inline
def _softmax(first: int, last: int, x: Ptr, y: Ptr, length: int, together: int, terms: Ptr) -> None:
    for top in range(first, last, together):
        size, source, out = min(together, last - top) * length, x + top * length, y + top * length
        for row in range(0, size, length):
            largest = _largest_and_sum(source + row, length)[0]
            for i in range(row, row + length, lanes(x)):
                keep_rolled()
                terms[i] = load(source, i, size) - largest
        for i in range(0, size, lanes(x)):
            terms[i] = fraction_exp(terms[i])
        for row in range(0, size, length):
            scale = 1 / _largest_and_sum(terms + row, length)[1]
            for i in range(row, row + length, lanes(x)):
                keep_rolled()
                store(out, i, terms[i] * scale, size)


@cached
def _launch(rows: int, length: int) -> Launch:
    together = max(_BLOCK // length, 1)
    arguments = torch.float32, torch.float32, length, together, Scratch(torch.float32, together * length + _LANES)
    return Launch(_softmax, *arguments, items=rows, cost=4 * rows * (length + 4), lanes=_LANES)


def forward(plan: Plan, x: Buffer, y: Buffer, axis: int) -> None:
    """Along axis 1 or the last, whichever `y` has innermost."""
    x = arrangement.channels_last(plan, x) if y.channels_last else arrangement.contiguous(plan, x)
    plan.add(_launch(x.spec.size // x.shape[axis], x.shape[axis]), x, y)
