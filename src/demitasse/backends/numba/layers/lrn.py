"""Local response normalisation.

With t = k + a Σ x² over the window, y = x t^-β and dx = dy t^-β - 2 a β x Σ q over the mirrored window, where
q = dy y / t. A window within a channel is a sum down the rows, then a sum along the row. Each stage runs a little
ahead of the next and feeds it through a ring, so every tensor passes through memory once.
"""

from typing import Any, NamedTuple

from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.layers import stencil
from demitasse.backends.numba.layers.stencil import Axis, Ring, Runs, advance, all_reach, get, locate, places, put
from demitasse.backends.numba.runtime.launch import Launch, cached, lane_count, written
from demitasse.backends.numba.simd.elementary import Exponent, exponent, power
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, prefetch, store, zeros
from demitasse.backends.numba.simd.vector import Vec, fma, where
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec, working_type

_RUN = 1024


class Window(NamedTuple):
    axis: Axis
    before: int  # Neighbours on each side.
    after: int
    ring_stride: int  # Their distance in a ring.
    lag: int  # The runs that they reach across.


class Formula(NamedTuple):
    a: float
    k: float
    exponent: Exponent  # -β


@inline
def _window_sum(source: Ptr, limit: int, i: int, at: int, window: Window, mirror: bool, squares: bool) -> Vec:
    """Σ x² from a tensor of `limit` values, or else the plain sum from a ring whose mask is `limit`."""
    # Summed afresh: a running sum cancels after a large value.
    axis = window.axis
    before, after = (window.after, window.before) if mirror else (window.before, window.after)
    step = axis.stride if squares else window.ring_stride
    total = zeros(source)
    if all_reach(axis, at, before * axis.stride, after * axis.stride):
        for j in range(-before, after + 1):
            v = source[i + j * step] if squares else source[(i + j * step) & limit]
            total = fma(v, v, total) if squares else total + v
        return total
    place, wraps = places(axis, at), at + lanes(source) > axis.period
    for j in range(-before, after + 1):
        distance = j * axis.stride
        if wraps or -lanes(source) < at + distance < axis.period:
            v = load(source, i + j * step, limit) if squares else source[(i + j * step) & limit]
            v = where(place >= -distance, v, 0) if j < 0 else where(place < axis.period - distance, v, 0)
            total = fma(v, v, total) if squares else total + v
    return total


@inline
def _sum_down(source: Ptr, limit: int, sums: Ring, runs: Runs, run: int, down: Window, squares: bool) -> None:
    """The first half of a window within a channel: of x², or mirrored, of q."""
    start, stop = locate(runs, run)
    at = start % down.axis.period
    for i in range(start, stop, lanes(source)):
        put(sums, i, _window_sum(source, limit, i, at, down, not squares, squares))
        at = advance(down.axis, at)


@inline
def _base(x: Ptr, sums: Ring, total: int, i: int, at: int, window: Window, formula: Formula, within: bool) -> Vec:
    """t."""
    if within:
        return fma(_window_sum(sums.values, sums.mask, i, at, window, False, False), formula.a, formula.k)
    return fma(_window_sum(x, total, i, at, window, False, True), formula.a, formula.k)


@inline
def _forward(
    first: int, last: int, x: Ptr, y: Ptr,
    runs: Runs, down: Window, along: Window, formula: Formula, within: bool, sums: Ring,
) -> None:  # fmt: skip
    lead = along.lag if within else 0
    for run in range(first - 2 * lead, last):
        if within:
            _sum_down(x, runs.total, sums, runs, run + lead, down, True)
        if run >= first:
            start, stop = locate(runs, run)
            ahead = locate(runs, run + along.lag + down.lag + 1)[0] - start
            at = start % along.axis.period
            for i in range(start, stop, lanes(x)):
                prefetch(x, i + ahead)
                t = _base(x, sums, runs.total, i, at, along, formula, within)
                store(y, i, load(x, i, stop) * power(t, formula.exponent), stop)
                at = advance(along.axis, at)


@inline
def _backward(
    first: int, last: int, x: Ptr, dy: Ptr, dx: Ptr,
    runs: Runs, down: Window, along: Window, formula: Formula, within: bool, sums: Ring, q: Ring, direct: Ring,
    q_sums: Ring,
) -> None:  # fmt: skip
    lead = along.lag + down.lag
    sums_lead = lead + along.lag if within else lead
    summed = q_sums if within else q
    for run in range(first - 2 * sums_lead, last):
        if within:
            _sum_down(x, runs.total, sums, runs, run + sums_lead, down, True)
        if run + lead >= first - lead:
            start, stop = locate(runs, run + lead)
            ahead = locate(runs, run + lead + 1)[0] - start
            at, shift = start % along.axis.period, (run + lead) * runs.width - start
            for i in range(start, stop, lanes(x)):
                prefetch(dy, i + ahead)
                t = _base(x, sums, runs.total, i, at, along, formula, within)
                scaled = load(dy, i, stop) * power(t, formula.exponent)
                put(direct, i + shift, scaled)
                put(q, i + shift, scaled * load(x, i, stop) / t)
                at = advance(along.axis, at)
        if within and run + along.lag >= first - along.lag:
            _sum_down(q.values, q.mask, q_sums, runs, run + along.lag, down, False)
        if run >= first:
            start, stop = locate(runs, run)
            at, shift = start % along.axis.period, run * runs.width - start
            for i in range(start, stop, lanes(x)):
                total = _window_sum(summed.values, summed.mask, i + shift, at, along, True, False)
                factor = load(x, i, stop) * (2 * formula.a * formula.exponent.value)
                store(dx, i, fma(factor, total, get(direct, i + shift)), stop)
                at = advance(along.axis, at)


def _geometry(x: Spec, before: int, after: int, within: bool, lanes: int) -> tuple[Runs, Window, Window]:
    """The runs, the window down the rows (one value wide across channels), and the last window."""

    def window(stride: int, length: int, ring_stride: int) -> Window:
        sides = min(before, length - 1), min(after, length - 1)
        return Window(
            stencil.axis(stride, length, lanes), *sides, ring_stride, ceil_div(max(sides) * ring_stride, width)
        )

    width, stride = _RUN, x.position_stride if within else x.channel_stride
    if within:
        row = x.shape[3] * stride
        return stencil.runs(x.size, width), window(row, x.shape[2], row), window(stride, x.shape[3], stride)
    if stride < 4 * _RUN:
        return stencil.runs(x.size, width), window(1, 1, 1), window(stride, x.channels, stride)
    # Long planes go strip by strip, so that the window stays in the cache.
    return stencil.runs(x.size, width, x.channels, stride), window(1, 1, 1), window(stride, x.channels, width)


@cached
def _launch(x: Spec, before: int, after: int, a: float, beta: float, k: float, within: bool, backward: bool) -> Launch:
    lanes, dtype = lane_count(x.dtype, 4), working_type(x.dtype)
    runs, down, along = _geometry(x, before, after, within, lanes)
    # How many runs each ring holds, in the order of the kernels' arguments.
    held = [2 * along.lag * within]
    if backward:
        held += [2 * (down if within else along).lag, along.lag + down.lag, held[0]]
    rings = [stencil.ring(dtype, (count + 1) * runs.width, lanes) for count in held]
    formula = Formula(a, k, exponent(-beta, dtype, least=k if a >= 0 else 0))
    body, tensors = (_backward, 3) if backward else (_forward, 2)
    arguments = *[x.dtype] * (tensors - 1), written(x), runs, down, along, formula, within, *rings
    return Launch(body, *arguments, items=runs.number, cost=2 * tensors * x.size, lanes=lanes)


def forward(plan: Plan, x: Buffer, y: Buffer, *arguments: Any) -> None:
    plan.add(_launch(x.spec, *arguments, False), x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, *arguments: Any) -> None:
    plan.add(_launch(x.spec, *arguments, True), x, dy, dx)
