"""y[t] = x[t] / x[t-1] - 1 along each plane, and 0 at its start.

With gaps, a value's neighbour is the nearest that is not NaN. Only the values beside a gap walk across it.
"""

import math
from collections.abc import Callable

import torch

from demitasse.backends.numba.layers import stencil
from demitasse.backends.numba.layers.ignored import Ignored, ignored_channels, restore
from demitasse.backends.numba.layers.stencil import Axis, Runs, advance, all_reach, locate, places
from demitasse.backends.numba.runtime.launch import Launch, lane_count, written
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, store
from demitasse.backends.numba.simd.vector import Vec, full, some, where
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec

_RUN = 4096


@inline
def _neighbour(x: Ptr, dy: Ptr, i: int, here: Vec, time: Axis, at: int, step: int, total: int) -> tuple[Vec, Vec]:
    """x and dy at the first place that is no gap, by steps from each value that is none. x is NaN if there is none."""
    found, g, distance = full(here, math.nan), full(here, 0), step
    while True:
        place = places(time, at) + distance
        seeks = (here == here) & (where(found == found, 0, full(here, 1)) > 0) & (place >= 0) & (place < time.period)
        if not some(seeks):
            return found, g
        found, g = where(seeks, load(x, i + distance, total), found), where(seeks, load(dy, i + distance, total), g)
        distance += step


@inline
def _forward(first: int, last: int, x: Ptr, y: Ptr, runs: Runs, time: Axis, gaps: bool, ignored: Ignored) -> None:
    for run in range(first, last):
        start, stop = locate(runs, run)
        at = start % time.period
        for i in range(start, stop, lanes(x)):
            here = load(x, i, stop)
            if gaps:
                earlier = _neighbour(x, x, i, here, time, at, -time.stride, stop)[0]
                change = where(earlier == earlier, here / earlier - 1, where(here == here, 0, here))
            else:
                change = here / load(x, i - time.stride, stop) - 1
                if not all_reach(time, at, time.stride, 0):
                    change = where(places(time, at) >= time.stride, change, 0)
            store(y, i, change, stop)
            at = advance(time, at)
        restore(x, y, start, stop, ignored)


@inline
def _backward(
    first: int, last: int, x: Ptr, dy: Ptr, dx: Ptr, runs: Runs, time: Axis, gaps: bool, ignored: Ignored
) -> None:
    for run in range(first, last):
        start, stop = locate(runs, run)
        at = start % time.period
        for i in range(start, stop, lanes(x)):
            here = load(x, i, stop)
            if gaps:
                earlier = _neighbour(x, x, i, here, time, at, -time.stride, stop)[0]
                later, g = _neighbour(x, dy, i, here, time, at, time.stride, runs.total)
            else:
                earlier, later = load(x, i - time.stride, stop), load(x, i + time.stride, runs.total)
                g = load(dy, i + time.stride, runs.total)
            own, following = load(dy, i, stop) / earlier, g * (later / here / here)
            if gaps:
                own, following = where(earlier == earlier, own, 0), where(later == later, following, 0)
            elif not all_reach(time, at, time.stride, time.stride):
                own = where(places(time, at) >= time.stride, own, 0)
                following = where(places(time, at) < time.period - time.stride, following, 0)
            store(dx, i, own - following, stop)
            at = advance(time, at)
        restore(dy, dx, start, stop, ignored)


def _launch(
    body: Callable[..., None], x: Spec, types: tuple[object, ...], gaps: bool, ignored: tuple[int, ...]
) -> Launch:
    lanes, runs = lane_count(x.dtype, 2), stencil.runs(x.size, _RUN)
    arguments = *types, runs, stencil.axis(x.position_stride, x.positions, lanes), gaps, ignored_channels(x, ignored)
    return Launch(body, *arguments, items=runs.number, cost=x.size, lanes=lanes)


def forward(plan: Plan, x: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(_forward, x.spec, (x.dtype, written(y.spec, not ignored)), gaps, ignored), x, y)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype
) -> None:
    plan.add(_launch(_backward, x.spec, (x.dtype, dy.dtype, written(dx.spec, not ignored)), gaps, ignored), x, dy, dx)
