"""Greedy suppression in each row of `(rows, K)` boxes: a box meets all that are kept, a vector at a time."""

import functools
import math

import torch

from demitasse.backends.numba.launch import Launch, Run, Scratch, lane_count
from demitasse.backends.numba.memory import Ptr, lanes, load, single, zeros
from demitasse.backends.numba.vector import every, inline, maximum, minimum, where


@inline
def _is_clear(box: Ptr, known: Ptr, count: int, k: int, threshold: float) -> bool:
    """`known` is `(4, k)`, with `count` boxes. The zeros past those overlap nothing."""
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    for j in range(0, count, lanes(known)):
        a, b = load(known, j, count), load(known + k, j, count)
        c, d = load(known + 2 * k, j, count), load(known + 3 * k, j, count)
        inside = maximum(minimum(c, right) - maximum(a, left), 0) * maximum(minimum(d, bottom) - maximum(b, top), 0)
        overlap = inside / ((c - a) * (d - b) + (right - left) * (bottom - top) - inside)
        if not every(where(overlap > threshold, overlap, -1) < 0):
            return False
    return True


@inline
def _suppress(
    first: int, last: int, boxes: Ptr, valid: Ptr, kept: Ptr, k: int, threshold: float, eta: float, known: Ptr
) -> None:
    for row in range(first, last):
        count, limit = 0, threshold
        for i in range(row * k, (row + 1) * k):
            box = single(boxes) + 4 * i
            keeps = every(single(valid)[i] > 0) and _is_clear(box, known, count, k, limit)
            single(kept)[i] = zeros(single(kept)) + int(keeps)
            if keeps:
                for corner in range(4):
                    single(known)[corner * k + count] = box[corner]
                count, limit = count + 1, limit * eta if limit > 0.5 else limit


@functools.lru_cache(512)
def forward(shape: tuple[int, ...], threshold: float, eta: float) -> Run:
    rows, k = math.prod(shape[:-1]), shape[-1]
    arguments = torch.float32, torch.int8, torch.int8, k, float(threshold), float(eta), Scratch(torch.float32, 4 * k)
    return Launch(_suppress, *arguments, items=rows, cost=rows * k * k // 8, lanes=lane_count(torch.float32, 1)).run
