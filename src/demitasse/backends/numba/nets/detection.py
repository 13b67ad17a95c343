"""SSD's detections, for each image and class: the best scores, their boxes, and greedy suppression."""

import math
from typing import Any, NamedTuple

import torch
from numba import float32, float64

from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, peek, poke
from demitasse.backends.numba.simd.vector import every, maximum, minimum, where
from demitasse.backends.plan import Buffer, Plan

Box = tuple[float, float, float, float]
_CODES = "CORNER", "CENTER_SIZE", "CORNER_SIZE"


class Problem(NamedTuple):
    priors: int
    classes: int
    sets: int  # Of offsets, for each prior.
    background: int
    code: int
    has_variances: int
    clips: int
    least: float
    most: int
    threshold: float
    eta: float
    best: Ptr  # The best scores, in order,
    places: Ptr  # and their priors.
    known: Ptr


@inline
def _rank(scores: Ptr, problem: Problem) -> int:
    """Fill `best` and `places`, and give how many there are."""
    count, bar = 0, float32(problem.least)
    for prior in range(problem.priors if problem.most else 0):
        score = peek(scores, prior * problem.classes)
        if score > bar:
            count = min(count + 1, problem.most)
            at = count - 1
            while at and peek(problem.best, at - 1) < score:
                poke(problem.best, at, peek(problem.best, at - 1))
                poke(problem.places, at, peek(problem.places, at - 1))
                at -= 1
            poke(problem.best, at, score)
            poke(problem.places, at, prior)
            bar = peek(problem.best, count - 1) if count == problem.most else bar
    return count


@inline
def _edges(offsets: Ptr, prior: Ptr, problem: Problem) -> tuple[float, float]:
    """Along one axis."""
    start, end = peek(prior, 0), peek(prior, 2)
    near, far = peek(offsets, 0), peek(offsets, 2)
    if problem.has_variances:
        near, far = near * peek(prior, 4 * problem.priors), far * peek(prior, 4 * problem.priors + 2)
    side = end - start if problem.code else 1.0
    if problem.code == 1:
        centre, half = (start + end) / 2 + near * side, math.exp(far) * side / 2
        low, high = centre - half, centre + half
    else:
        low, high = start + near * side, end + far * side
    return (min(max(low, 0.0), 1.0), min(max(high, 0.0), 1.0)) if problem.clips else (low, high)


@inline
def _is_clear(box: Box, known: Ptr, count: int, k: int, threshold: float) -> bool:
    """`known` is `(4, k)`, with `count` boxes. The zeros past those overlap nothing."""
    left, top, right, bottom = box
    for j in range(0, count, lanes(known)):
        a, b = load(known, j, count), load(known + k, j, count)
        c, d = load(known + 2 * k, j, count), load(known + 3 * k, j, count)
        inside = maximum(minimum(c, right) - maximum(a, left), 0) * maximum(minimum(d, bottom) - maximum(b, top), 0)
        overlap = inside / ((c - a) * (d - b) + (right - left) * (bottom - top) - inside)
        if not every(where(overlap > threshold, overlap, -1) < 0):
            return False
    return True


@inline
def _detect(
    first: int, last: int, offsets: Ptr, scores: Ptr, priors: Ptr, rows: Ptr, counts: Ptr, problem: Problem
) -> None:
    for item in range(first, last):
        (image, label), count, limit = divmod(item, problem.classes), 0, problem.threshold
        ranked = (
            0
            if label == problem.background
            else _rank(scores + (image * problem.priors * problem.classes + label), problem)
        )
        for i in range(ranked):
            place = peek(problem.places, i)
            own, prior = (
                offsets + 4 * ((image * problem.priors + place) * problem.sets + label % problem.sets),
                priors + 4 * place,
            )
            (left, right), (top, bottom) = _edges(own, prior, problem), _edges(own + 1, prior + 1, problem)
            box = left, top, right, bottom
            if _is_clear(box, problem.known, count, problem.most, limit):
                row = float(image), float(label), float64(peek(problem.best, i)), left, top, right, bottom
                for column in range(7):
                    poke(rows, 7 * (item * problem.most + count) + column, row[column])
                for corner in range(4):
                    poke(problem.known, corner * problem.most + count, box[corner])
                count, limit = count + 1, limit * problem.eta if limit > 0.5 else limit
        poke(counts, item, count)


@cached
def _launch(images: int, priors: int, rules: Any) -> Launch:
    most, sets = min(rules.most, priors), 1 if rules.shares_boxes else rules.classes
    scratch = Scratch(torch.float32, most), Scratch(torch.int64, most), Scratch(torch.float32, 4 * most)
    decoding = _CODES.index(rules.code), int(rules.has_variances), int(rules.clips)
    choosing = rules.least, most, rules.threshold, rules.eta
    problem = Problem(priors, rules.classes, sets, rules.background, *decoding, *choosing, *scratch)
    items, lanes = images * rules.classes, lane_count(torch.float32, 1)
    return Launch(
        _detect, *[torch.float32] * 4, torch.int64, problem, items=items, cost=(items - 2) * priors, lanes=lanes
    )


def forward(
    plan: Plan, offsets: Buffer, scores: Buffer, priors: Buffer, rows: Buffer, counts: Buffer, rules: Any
) -> None:
    """Each image and class gets `counts` of its `rows`: those that are not suppressed."""
    plan.add(_launch(scores.shape[0], priors.spec.size // 8, rules), offsets, scores, priors, rows, counts)
