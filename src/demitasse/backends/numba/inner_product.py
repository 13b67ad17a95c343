"""y = activation(x Wᵀ + bias) for float32 x of (rows, depth) and W of (outputs, depth). Forward only.

The weights are read where they are: they can be most of a net, too many to copy or to watch for changes.
"""

from typing import NamedTuple

import torch

from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.launch import Launch, Scratch, lane_count, remembered
from demitasse.backends.numba.matrix import dots
from demitasse.backends.numba.memory import Ptr, lanes, load, quad, store
from demitasse.backends.numba.sliding import Ending, activated
from demitasse.backends.numba.vector import four_sums, inline

_ROWS, _OUTPUTS = 48, 32  # Of an item.
_PART = 1024  # Four rows of weights this long stay in the first-level cache, and an item's rows in the second.


class Job(NamedTuple):
    rows: int
    depth: int
    part: int
    strips: int  # Of outputs.
    sums: Ptr  # (_ROWS, _OUTPUTS)


@inline
def _add_part(x: Ptr, rows: int, w: Ptr, outputs: int, count: int, sums: Ptr, ahead: Ptr, job: Job) -> None:
    """Add `count` terms to the sums of four outputs. Rows and outputs past the last repeat it."""
    pitch, whole = job.depth, count & -lanes(x)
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
def _multiply(first: int, last: int, x: Ptr, y: Ptr, w: Ptr, bias: Ptr, slopes: Ptr, job: Job, how: Ending) -> None:
    sums = quad(job.sums)
    for item in range(first, last):
        top, left = item // job.strips * _ROWS, item % job.strips * _OUTPUTS
        rows, outputs = min(_ROWS, job.rows - top), min(_OUTPUTS, how.channels - left)
        for r in range(min(rows + 2, _ROWS)):
            for o in range(0, outputs, 4):
                sums[r * _OUTPUTS + o] = load(quad(bias) + left, o, outputs)
        for start in range(0, job.depth, job.part):
            count, strip = min(job.part, job.depth - start), w + (left * job.depth + start)
            for o in range(0, outputs, 4):
                own = strip + o * job.depth
                following = own + 4 * job.depth if o + 4 < outputs else strip + job.part
                ahead = following if rows > 3 else own  # One pass is left to the processor's own prefetching.
                _add_part(x + (top * job.depth + start), rows, own, outputs - o, count, sums + o, ahead, job)
        for r in range(rows):
            for o in range(0, outputs, 4):
                result = activated(sums[r * _OUTPUTS + o], load(quad(slopes) + left, o, outputs), how)
                store(quad(y) + ((top + r) * how.pitch + left), o, result, outputs)


@remembered
def forward(rows: int, depth: int, how: Ending) -> Launch:
    """It takes `x`, `y`, the weights, the bias and the activation's slopes."""
    strips, part = ceil_div(how.channels, _OUTPUTS), _PART if rows > 3 else 32 * _PART
    job = Job(rows, depth, part, strips, Scratch(torch.float32, _ROWS * _OUTPUTS))
    items, cost = ceil_div(rows, _ROWS) * strips, ceil_div(rows, 3) * depth * how.channels // 3
    return Launch(_multiply, *[torch.float32] * 5, job, how, items=items, cost=cost, lanes=lane_count(torch.float32, 1))
