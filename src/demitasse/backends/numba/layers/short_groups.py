"""Group norm with weights, on short contiguous planes, whose own statistics would take longer than their values.

A set of planes is measured as one, and solved for a gain of 1. Only the sums of dy are found plane by plane.
"""

from demitasse.backends.numba.layers.coefficients import Coefficients, solve, weight_gradient
from demitasse.backends.numba.layers.groups import Groups
from demitasse.backends.numba.layers.rescale_kernels import Work, apply
from demitasse.backends.numba.layers.statistics import Mode, Statistics, measure_long_plane, read
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, single, zeros
from demitasse.backends.numba.simd.vector import (
    Vec,
    convert,
    fma,
    fold_sum,
    full,
    keep_rolled,
    lane_numbers,
    where,
    widen,
)


@inline
def _nothing(i: int, start: int) -> None:
    pass


@inline
def _with_dy(s: Statistics, dy: Vec, dy_d: Vec) -> Statistics:
    return Statistics(s.n, s.shift, s.d, s.d_d, dy, dy_d, s.low, s.high, s.n_low, s.n_high)


@inline
def _of_plane(s: Statistics, x: Ptr, dy: Ptr, size: int, end: int) -> Statistics:
    """A set's statistics, with one plane's sums of dy."""
    g = g_d = zeros(x)
    shift, i = convert(s.shift, g), 0
    while i + lanes(x) <= size:
        keep_rolled()
        g, g_d, i = g + dy[i], fma(dy[i], x[i] - shift, g_d), i + lanes(x)
    if i < size:
        inside, last = lane_numbers(g) < size - i, load(dy, i, end)
        g, g_d = g + where(inside, last, 0), g_d + where(inside, last * (load(x, i, end) - shift), 0)
    return _with_dy(s, widen(fold_sum(g, shift)), widen(fold_sum(g_d, shift)))


@inline
def short_groups(first: int, last: int, x: Ptr, dy: Ptr, out: Ptr, groups: Groups, work: Work, mode: Mode) -> None:
    """An item of work is a set."""
    size, pool, like, shares = groups.length, groups.pool, zeros(single(x)), single(work.shares)
    for plane in range(first * pool, last * pool, pool):
        start, channel = plane * size, plane % work.constants.period
        weight, bias = single(work.weight) + channel, single(work.bias) + channel
        measure_long_plane(
            x + start, x + start, pool * size, groups.total - start, work.statistics, 1, mode, _nothing, ()
        )
        s = read(single(work.statistics), 1)
        zero = g = g_d = full(s.n, 0)
        for n in range(pool if mode.backward else 0):
            i = start + n * size
            own, gain = _of_plane(s, x + i, dy + i, size, groups.total - i), widen(weight[n])
            g, g_d = fma(own.dy, gain, g), fma(own.dy_d, gain, g_d)
            shares[plane + n], shares[groups.all_planes + plane + n] = weight_gradient(own, s, work.constants), own.dy
        k = solve(_with_dy(s, g, g_d), work.constants, zero, zero + 1, zero, like, mode)
        origin, a, b, c = convert(k.origin, like), convert(k.a, like), convert(k.b, like), convert(k.c, like)
        for n in range(pool):
            i, factor = start + n * size, convert(weight[n], like)
            own_b = b if mode.backward else fma(b, factor, convert(bias[n], like))
            apply(x, dy, out, i, i + size, last * pool * size, Coefficients(origin, a * factor, own_b, c, c), mode)
