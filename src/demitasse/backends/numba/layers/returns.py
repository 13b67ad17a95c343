"""y[t] = x[t] / x[t-1] - 1 along each plane, and 0 at its start."""

from collections.abc import Callable

import torch

from demitasse.backends.numba.layers import stencil
from demitasse.backends.numba.layers.ignored import Ignored, ignored_channels, restore
from demitasse.backends.numba.layers.stencil import Axis, Runs, advance, all_reach, locate, places
from demitasse.backends.numba.runtime.launch import Launch, lane_count, written
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, store
from demitasse.backends.numba.simd.vector import inline, where
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec

_RUN = 4096


@inline
def _forward(first: int, last: int, x: Ptr, y: Ptr, runs: Runs, time: Axis, ignored: Ignored) -> None:
    for run in range(first, last):
        start, stop = locate(runs, run)
        at = start % time.period
        for i in range(start, stop, lanes(x)):
            change = load(x, i, stop) / load(x, i - time.stride, stop) - 1
            if not all_reach(time, at, time.stride, 0):
                change = where(places(time, at) >= time.stride, change, 0)
            store(y, i, change, stop)
            at = advance(time, at)
        restore(x, y, start, stop, ignored)


@inline
def _backward(first: int, last: int, x: Ptr, dy: Ptr, dx: Ptr, runs: Runs, time: Axis, ignored: Ignored) -> None:
    for run in range(first, last):
        start, stop = locate(runs, run)
        at = start % time.period
        for i in range(start, stop, lanes(x)):
            here = load(x, i, stop)
            own = load(dy, i, stop) / load(x, i - time.stride, stop)
            following = load(dy, i + time.stride, runs.total) * (load(x, i + time.stride, runs.total) / here / here)
            if not all_reach(time, at, time.stride, time.stride):
                own = where(places(time, at) >= time.stride, own, 0)
                following = where(places(time, at) < time.period - time.stride, following, 0)
            store(dx, i, own - following, stop)
            at = advance(time, at)
        restore(dy, dx, start, stop, ignored)


def _launch(body: Callable[..., None], x: Spec, types: tuple[object, ...], ignored: tuple[int, ...]) -> Launch:
    lanes, runs = lane_count(x.dtype, 2), stencil.runs(x.size, _RUN)
    time = stencil.axis(x.position_stride, x.positions, lanes)
    return Launch(body, *types, runs, time, ignored_channels(x, ignored), items=runs.number, cost=x.size, lanes=lanes)


def forward(plan: Plan, x: Buffer, y: Buffer, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(_forward, x.spec, (x.dtype, written(y.spec, not ignored)), ignored), x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(_backward, x.spec, (x.dtype, dy.dtype, written(dx.spec, not ignored)), ignored), x, dy, dx)
