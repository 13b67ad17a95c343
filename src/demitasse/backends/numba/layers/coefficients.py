"""From the statistics of planes to the few numbers that rescale each, forward or backward."""

import math
from typing import NamedTuple

from demitasse.backends.numba.layers.statistics import Mode, Statistics, merge, read, write
from demitasse.backends.numba.simd.elementary import log
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, quad, single
from demitasse.backends.numba.simd.vector import Vec, convert, fma, full, keep_rolled, sqrt, where, widen


class Constants(NamedTuple):
    """The rows repeat after `period` planes, and are stored far enough to load four numbers at any of them."""

    period: int
    eps: float
    variance_eps: float
    origin: Ptr
    gain: Ptr
    bias: Ptr


class Coefficients(NamedTuple):
    """Forward, y = (v - origin) / c * a + b, with c for a range alone.

    Backward, dv = (dy - e) a + (v - origin) b + c; or for a range dy a + [v = origin] b + [v = e] c.
    """

    origin: Vec
    a: Vec
    b: Vec
    c: Vec
    e: Vec


@inline
def read_coefficients(table: Ptr, pitch: int) -> Coefficients:
    return Coefficients(table[0], table[pitch], table[2 * pitch], table[3 * pitch], table[4 * pitch])


@inline
def result(raw: Vec, dy: Vec, k: Coefficients, mode: Mode) -> Vec:
    v = log(raw) if mode.log else raw
    if not mode.backward:
        return fma((v - k.origin) / k.c if mode.range else v - k.origin, k.a, k.b)
    g = dy - k.e if mode.center and not mode.pooled else dy
    if mode.range:
        one = full(v, 1)
        dv = fma(g, k.a, fma(where(v == k.origin, one, 0), k.b, where(v == k.e, one, 0) * k.c))
    elif mode.stdev:
        dv = fma(g, k.a, fma(v - k.origin, k.b, k.c))
    else:
        dv = fma(g, k.a, k.c) if mode.pooled else g * k.a
    dx = dv / raw if mode.log else dv
    return where(v == v, dx, 0) if mode.gaps else dx


@inline
def _weighted(s: Statistics, gain: Vec) -> Statistics:
    return Statistics(s.n, s.shift, s.d, s.d_d, s.dy * gain, s.dy_d * gain, s.low, s.high, s.n_low, s.n_high)


@inline
def pool(table: Ptr, pooled: Ptr, pitch: int, planes: int, size: int, channel: int, k: Constants, mode: Mode) -> None:
    """Give each plane the statistics of its set of `size` neighbours, with each plane's dy times its gain."""
    for first in range(0, planes, size):
        gain = single(k.gain) + channel
        s = _weighted(read(single(table) + first, pitch), gain[0])
        for n in range(1, size):
            keep_rolled()
            s = merge(s, _weighted(read(single(table) + (first + n), pitch), gain[n if mode.weighted else 0]), mode)
        for n in range(0, size, 4):
            keep_rolled()
            write(quad(pooled) + (first + n), pitch, _four(s, quad(pooled)[0]), mode)
        channel = channel + size if channel + size < k.period else 0


@inline
def _four(s: Statistics, like: Vec) -> Statistics:
    n, shift, d, d_d = full(like, s.n), full(like, s.shift), full(like, s.d), full(like, s.d_d)
    return Statistics(n, shift, d, d_d, full(like, s.dy), full(like, s.dy_d), like, like, like, like)


@inline
def _solve_range(s: Statistics, gain: Vec, bias: Vec, mode: Mode) -> Coefficients:
    span = where(s.d == s.d, s.high - s.low, math.nan)  # The extremes skip NaN, but the sum does not.
    flat = span == 0
    if not mode.backward:
        return Coefficients(s.low, gain, bias, where(flat, 1, span), s.high)
    a = where(flat, 0, gain / span)
    stretch = where(flat, 0, a * fma(s.shift - s.low, s.dy, s.dy_d) / span)
    return Coefficients(s.low, a, (stretch - a * s.dy) / s.n_low, -stretch / s.n_high, s.high)


@inline
def moments(s: Statistics) -> tuple[Vec, Vec]:
    """The mean's offset from the shift, and the variance."""
    share = 1 / s.n
    offset = s.d * share
    variance = s.d_d * share - offset * offset
    return offset, where(variance <= 0, 0, variance)


@inline
def _deviation(s: Statistics, k: Constants) -> tuple[Vec, Vec]:
    """The deviation, and 1 over the spread."""
    std = sqrt(moments(s)[1] + k.variance_eps)
    return std, 1 / where(std + k.eps == 0, 1, std + k.eps)


@inline
def weight_gradient(own: Statistics, s: Statistics, k: Constants) -> Vec:
    """A plane's part of it, from its `own` statistics and those of its pool."""
    return fma(own.shift - s.shift - moments(s)[0], own.dy, own.dy_d) * _deviation(s, k)[1]


@inline
def solve(s: Statistics, k: Constants, origin: Vec, gain: Vec, bias: Vec, like: Vec, mode: Mode) -> Coefficients:
    """`like` has the working type."""
    if mode.range:
        return _solve_range(s, gain, bias, mode)
    zero, offset, (std, scale) = full(gain, 0), moments(s)[0], _deviation(s, k)
    scale = scale if mode.stdev else zero + 1
    a = gain * scale
    # The origin is split into a number of the working type, and a rest that goes into the constant term.
    base, extra = (s.shift, offset) if mode.center or mode.backward else (origin, zero)
    rounded = widen(convert(base + extra, like))
    rest = where(abs(rounded) < math.inf, base - rounded + extra, 0)
    if not mode.backward:
        return Coefficients(rounded, a, bias - rest * a, zero, zero)
    mean_dy = s.dy / s.n if mode.center else zero
    c = -scale * mean_dy if mode.pooled else zero  # A pool's sums of dy hold the gains already.
    if not mode.stdev:
        return Coefficients(zero, a, zero, c, mean_dy)
    moment = fma(-offset if mode.center else s.shift - origin, s.dy, s.dy_d)
    b = where(std == 0, 0, -(scale if mode.pooled else a) * (moment * scale) / (s.n * std))
    return Coefficients(rounded, a, b, c - rest * b, mean_dy)
