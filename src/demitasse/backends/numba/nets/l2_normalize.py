"""Divides each pixel by its L2 norm over the channels, and multiplies each channel by a gain. Forward only."""

import torch

from demitasse.backends.numba.copies import arrangement
from demitasse.backends.numba.runtime.launch import Launch, cached, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, single, store, zeros
from demitasse.backends.numba.simd.vector import fma, fold_sum, sqrt
from demitasse.backends.plan import Buffer, Operand, Plan


@inline
def _normalize(first: int, last: int, x: Ptr, gains: Ptr, y: Ptr, length: int, eps: float) -> None:
    """A vector that starts in one pixel spills into the next, which is written later."""
    for row in range(first * length, last * length, length):
        squares = zeros(x)
        for i in range(0, length, lanes(x)):
            v = load(x + row, i, length)
            squares = fma(v, v, squares)
        scale = 1 / sqrt(fold_sum(squares, single(x)) + eps)
        for i in range(0, length, lanes(x)):
            store(y, row + i, load(x + row, i, length) * scale * load(gains, i, length), last * length)


@cached
def _launch(rows: int, length: int, eps: float) -> Launch:
    lanes = lane_count(torch.float32, 1)
    return Launch(_normalize, *[torch.float32] * 3, length, eps, items=rows, cost=2 * rows * length, lanes=lanes)


def forward(plan: Plan, x: Buffer, gains: Operand, y: Buffer, eps: float, across_spatial: bool) -> None:
    plan.add(_launch(x.spec.size // x.shape[1], x.shape[1], eps), arrangement.channels_last(plan, x), gains, y)
