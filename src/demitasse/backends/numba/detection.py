"""SSD's detections, for each image and class: the best scores, their boxes, and greedy suppression."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import float32, float64
from numpy.typing import NDArray
from torch import Tensor

from demitasse.backends.numba.launch import Launch, Scratch, lane_count, remembered
from demitasse.backends.numba.memory import Ptr, lanes, load, peek, poke
from demitasse.backends.numba.vector import every, inline, maximum, minimum, where

Box = tuple[float, float, float, float]
_CODES = "CORNER", "CENTER_SIZE", "CORNER_SIZE"


class Job(NamedTuple):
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
def _rank(scores: Ptr, job: Job) -> int:
    """Fill `best` and `places`, and give how many there are."""
    count, bar = 0, float32(job.least)
    for prior in range(job.priors if job.most else 0):
        score = peek(scores, prior * job.classes)
        if score > bar:
            count = min(count + 1, job.most)
            at = count - 1
            while at and peek(job.best, at - 1) < score:
                poke(job.best, at, peek(job.best, at - 1))
                poke(job.places, at, peek(job.places, at - 1))
                at -= 1
            poke(job.best, at, score)
            poke(job.places, at, prior)
            bar = peek(job.best, count - 1) if count == job.most else bar
    return count


@inline
def _edges(offsets: Ptr, prior: Ptr, job: Job) -> tuple[float, float]:
    """Along one axis."""
    start, end, near, far = peek(prior, 0), peek(prior, 2), peek(offsets, 0), peek(offsets, 2)
    if job.has_variances:
        near, far = near * peek(prior, 4 * job.priors), far * peek(prior, 4 * job.priors + 2)
    side = end - start if job.code else 1.0
    if job.code == 1:
        centre, half = (start + end) / 2 + near * side, math.exp(far) * side / 2
        low, high = centre - half, centre + half
    else:
        low, high = start + near * side, end + far * side
    return (min(max(low, 0.0), 1.0), min(max(high, 0.0), 1.0)) if job.clips else (low, high)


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
def _detect(first: int, last: int, offsets: Ptr, scores: Ptr, priors: Ptr, rows: Ptr, counts: Ptr, job: Job) -> None:
    for item in range(first, last):
        (image, label), count, limit = divmod(item, job.classes), 0, job.threshold
        ranked = 0 if label == job.background else _rank(scores + (image * job.priors * job.classes + label), job)
        for i in range(ranked):
            place = peek(job.places, i)
            own, prior = offsets + 4 * ((image * job.priors + place) * job.sets + label % job.sets), priors + 4 * place
            (left, right), (top, bottom) = _edges(own, prior, job), _edges(own + 1, prior + 1, job)
            box = left, top, right, bottom
            if _is_clear(box, job.known, count, job.most, limit):
                row = float(image), float(label), float64(peek(job.best, i)), left, top, right, bottom
                for column in range(7):
                    poke(rows, 7 * (item * job.most + count) + column, row[column])
                for corner in range(4):
                    poke(job.known, corner * job.most + count, box[corner])
                count, limit = count + 1, limit * job.eta if limit > 0.5 else limit
        poke(counts, item, count)


@remembered
def _launch(images: int, priors: int, rules: Any) -> Launch:
    most, sets = min(rules.most, priors), 1 if rules.shares_boxes else rules.classes
    scratch = Scratch(torch.float32, most), Scratch(torch.int64, most), Scratch(torch.float32, 4 * most)
    decoding = _CODES.index(rules.code), int(rules.has_variances), int(rules.clips)
    choosing = rules.least, most, rules.threshold, rules.eta
    job = Job(priors, rules.classes, sets, rules.background, *decoding, *choosing, *scratch)
    items, lanes = images * rules.classes, lane_count(torch.float32, 1)
    return Launch(_detect, *[torch.float32] * 4, torch.int64, job, items=items, cost=(items - 2) * priors, lanes=lanes)


def forward(offsets: Tensor, scores: Tensor, priors: Tensor, rules: Any) -> NDArray[np.float32]:
    """All that are not suppressed. `rules` are those of the operation."""
    images, boxes = len(scores), priors.numel() // 8
    shape = images * rules.classes, min(rules.most, boxes)
    rows, counts = np.empty((*shape, 7), np.float32), np.empty((shape[0], 1), np.int64)
    _launch(images, boxes, rules).run(offsets, scores, priors, torch.from_numpy(rows), torch.from_numpy(counts))
    return rows[np.arange(shape[1]) < counts]
