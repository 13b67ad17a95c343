"""y = activation(x Wᵀ + bias) for float32 x of (rows, depth) and W of (outputs, depth). Forward only.

The weights are read where they are: they can be most of a net, too many to copy or to watch for changes.
"""

from typing import NamedTuple

import torch

from demitasse.backends.descriptions import Activation, Filters
from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.copies import arrangement
from demitasse.backends.numba.gemm.epilogue import Epilogue, activated, bias_and_slopes, describe
from demitasse.backends.numba.gemm.product import dots
from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, quad, store
from demitasse.backends.numba.simd.vector import four_sums
from demitasse.backends.plan import Buffer, Operand, Plan

_ROWS, _OUTPUTS = 48, 32  # Of an item.
_PART = 1024  # Four rows of weights this long stay in the first-level cache, and an item's rows in the second.


class Problem(NamedTuple):
    rows: int
    depth: int
    part: int
    strips: int  # Of outputs.
    sums: Ptr  # (_ROWS, _OUTPUTS)


@inline
def _add_part(x: Ptr, rows: int, w: Ptr, outputs: int, count: int, sums: Ptr, ahead: Ptr, problem: Problem) -> None:
    """Add `count` terms to the sums of four outputs. Rows and outputs past the last repeat it."""
    pitch, whole = problem.depth, count & -lanes(x)
    four = 0, min(1, outputs - 1) * pitch, min(2, outputs - 1) * pitch, min(3, outputs - 1) * pitch
    for r in range(0, rows, 3):
        three = r * pitch, min(r + 1, rows - 1) * pitch, min(r + 2, rows - 1) * pitch
        products = dots(x, three, w, four, whole, ahead + r // 3 % 4 * pitch, True)
        for i in range(3):
            sums[(r + i) * _OUTPUTS] += products[i]
    if whole < count:
        a, b = load(w, whole, count), load(w + four[1], whole, count)
        c, d = load(w + four[2], whole, count), load(w + four[3], whole, count)
        for r in range(rows):
            v = load(x + r * pitch, whole, count)
            sums[r * _OUTPUTS] += four_sums(v * a, v * b, v * c, v * d)


@inline
def _multiply(
    first: int, last: int, x: Ptr, y: Ptr, w: Ptr, bias: Ptr, slopes: Ptr, problem: Problem, epilogue: Epilogue
) -> None:
    sums = quad(problem.sums)
    for item in range(first, last):
        top, left = item // problem.strips * _ROWS, item % problem.strips * _OUTPUTS
        rows, outputs = min(_ROWS, problem.rows - top), min(_OUTPUTS, epilogue.channels - left)
        for r in range(min(rows + 2, _ROWS)):
            for o in range(0, outputs, 4):
                sums[r * _OUTPUTS + o] = load(quad(bias) + left, o, outputs)
        for start in range(0, problem.depth, problem.part):
            count, strip = min(problem.part, problem.depth - start), w + (left * problem.depth + start)
            for o in range(0, outputs, 4):
                own = strip + o * problem.depth
                following = own + 4 * problem.depth if o + 4 < outputs else strip + problem.part
                ahead = following if rows > 3 else own  # One pass is left to the processor's own prefetching.
                _add_part(x + (top * problem.depth + start), rows, own, outputs - o, count, sums + o, ahead, problem)
        for r in range(rows):
            for o in range(0, outputs, 4):
                result = activated(sums[r * _OUTPUTS + o], load(quad(slopes) + left, o, outputs), epilogue)
                store(quad(y) + ((top + r) * epilogue.pitch + left), o, result, outputs)


@cached
def _launch(rows: int, depth: int, epilogue: Epilogue) -> Launch:
    """It takes `x`, `y`, the weights, the bias and the activation's slopes."""
    strips, part = ceil_div(epilogue.channels, _OUTPUTS), _PART if rows > 3 else 32 * _PART
    problem = Problem(rows, depth, part, strips, Scratch(torch.float32, _ROWS * _OUTPUTS))
    items, cost = ceil_div(rows, _ROWS) * strips, ceil_div(rows, 3) * depth * epilogue.channels // 3
    return Launch(
        _multiply, *[torch.float32] * 5, problem, epilogue, items=items, cost=cost, lanes=lane_count(torch.float32, 1)
    )


def forward(
    plan: Plan, x: Buffer, weight: Operand, bias: Operand, slopes: Operand | None, y: Buffer, activation: Activation
) -> None:
    rows, outputs = y.shape
    launch = _launch(rows, x.spec.size // rows, describe(outputs, range(outputs), False, activation))
    _, slopes = bias_and_slopes(plan, Filters(weight, bias, slopes), activation)
    plan.add(launch, arrangement.contiguous(plan, x), y, weight, bias, slopes)
