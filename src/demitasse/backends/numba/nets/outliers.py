"""Whether each sample holds an outlier, from one read of it. Its typical size is estimated from some of its values."""

import math

import torch

from demitasse.backends.numba.runtime.launch import Launch, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, single, zeros
from demitasse.backends.numba.simd.vector import Vec, every, fma, fold_max, fold_sum, full, maximum, sqrt, where
from demitasse.backends.plan import Buffer, Plan

_VECTORS = 31  # In one turn of the estimate, spread over the sample.
_ENOUGH = 256  # Values, after which it takes no more turns.


@inline
def _mean_root(x: Ptr, size: int, bound: Vec) -> Vec:
    """The mean square root of the magnitudes above 0 and below `bound`; or NaN, if there are none."""
    total, count, step = zeros(x), zeros(x), (size // (_VECTORS * lanes(x)) + 1) * lanes(x)
    for start in range(0, step, lanes(x)):
        for i in range(start, size, step):
            v = abs(load(x, i, size))
            counts = (v > 0) & (v < bound)
            total, count = total + sqrt(where(counts, v, 0)), count + where(counts, full(v, 1), 0)
        if every(fold_sum(count, single(x)) >= _ENOUGH):
            break
    return fold_sum(total, single(x)) / fold_sum(count, single(x))


@inline
def _find(first: int, last: int, x: Ptr, y: Ptr, size: int, root_of_ratio: float) -> None:
    for sample in range(first, last):
        own, largest, zero = x + sample * size, zeros(x), zeros(x)
        for i in range(0, size, lanes(x)):
            v = load(own, i, size)
            largest, zero = maximum(abs(v), largest), fma(v, 0, zero)  # Not zero after a NaN or an infinity.
        top = fold_max(largest, single(x))
        is_far = every(sqrt(top) > _mean_root(own, size, top * 0.5) * root_of_ratio)
        single(y)[sample] = full(top, 1 if is_far or not every(zero == 0) else 0)


def forward(plan: Plan, x: Buffer, y: Buffer, ratio: float) -> None:
    samples, size, lanes = x.shape[0], x.spec.size, lane_count(torch.float32, 4)
    arguments = torch.float32, torch.float32, size // samples, math.sqrt(ratio)
    plan.add(Launch(_find, *arguments, items=samples, cost=size // 2, lanes=lanes), x, y)
