"""Winograd's minimal filtering F(m, 3), for m of 4 or 6: `y = Aᵀ [(G g) ⊙ (Bᵀ d)]` along one axis.

The points are 0, ±1, ±2 and infinity, and ±1/2 too for 6. `spread` and `collect` transform `count` values of each of
their `m + 2` operands, which are `pitch` apart.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, single
from demitasse.backends.numba.simd.vector import fma, keep_rolled

_POINTS = 0, 1, -1, 2, -2, 0.5, -0.5


@functools.cache
def filter_transform(m: int) -> NDArray[np.float32]:
    """`G`."""
    points = _POINTS[: m + 1]
    rows = [[p**i / math.prod(p - q for q in points if q != p) for i in range(3)] for p in points]
    return np.array([*rows, [0, 0, 1]], np.float32)


@inline
def expand_row(m: int, g: Ptr, row: int, taps: Ptr, out: Ptr, step: int, count: int) -> None:
    """One row of `G w Gᵀ`, with its results `step` apart, for `count` vectors of filters, each nine in a row."""
    n, g = lanes(taps), single(g)
    a, b, c = g[3 * row], g[3 * row + 1], g[3 * row + 2]
    for k in range(count):
        keep_rolled()
        w, t = taps + 9 * n * k, out + n * k
        h0 = fma(w[6 * n], c, fma(w[3 * n], b, w[0] * a))
        h1 = fma(w[7 * n], c, fma(w[4 * n], b, w[n] * a))
        h2 = fma(w[8 * n], c, fma(w[5 * n], b, w[2 * n] * a))
        t[0], t[(m + 1) * step] = h0 * g[0], h2
        for j in range(1, m, 2):
            even, odd = fma(h2, g[3 * j + 2], h0 * g[3 * j]), g[3 * j + 1]
            t[j * step], t[(j + 1) * step] = fma(h1, odd, even), fma(-h1, odd, even)


@inline
def spread(m: int, d: Ptr, pitch: int, out: Ptr, step: int, count: int) -> None:
    """`Bᵀ d`, with the results `step` apart."""
    if m == 4:
        for c in range(0, count, lanes(d)):
            keep_rolled()
            s, t = d + c, out + c
            d1, d2, d3, d4 = s[pitch], s[2 * pitch], s[3 * pitch], s[4 * pitch]
            t[0], t[5 * step] = fma(s[0], 4, fma(d2, -5, d4)), fma(d1, 4, fma(d3, -5, s[5 * pitch]))
            even, odd = fma(d2, -4, d4), fma(d1, -4, d3)
            t[step], t[2 * step] = even + odd, even - odd
            even, odd = d4 - d2, d3 - d1
            t[3 * step], t[4 * step] = fma(odd, 2, even), fma(odd, -2, even)
        return
    for c in range(0, count, lanes(d)):
        keep_rolled()
        s, t = d + c, out + c
        d1, d2, d3, d4, d5, d6 = s[pitch], s[2 * pitch], s[3 * pitch], s[4 * pitch], s[5 * pitch], s[6 * pitch]
        t[0], t[7 * step] = fma(d2 - d4, 5.25, d6 - s[0]), fma(d3 - d5, 5.25, s[7 * pitch] - d1)
        even, odd = fma(d4, -4.25, d2 + d6), fma(d3, -4.25, d1 + d5)
        t[step], t[2 * step] = even + odd, even - odd
        even, odd = fma(d4, -1.25, fma(d2, 0.25, d6)), fma(d3, -1.25, fma(d1, 0.25, d5))
        t[3 * step], t[4 * step] = fma(odd, 2, even), fma(odd, -2, even)
        even, odd = fma(d4, -5, fma(d2, 4, d6)), fma(d3, -5, fma(d1, 4, d5))
        t[5 * step], t[6 * step] = fma(odd, 0.5, even), fma(odd, -0.5, even)


@inline
def collect(m: int, products: Ptr, pitch: int, out: Ptr, step: int, count: int) -> None:
    """`Aᵀ products`: `m` results, `step` apart."""
    if m == 4:
        for c in range(0, count, lanes(out)):
            keep_rolled()
            s, t = products + c, out + c
            even1, odd1 = s[pitch] + s[2 * pitch], s[pitch] - s[2 * pitch]
            even2, odd2 = s[3 * pitch] + s[4 * pitch], s[3 * pitch] - s[4 * pitch]
            t[0], t[step] = s[0] + even1 + even2, fma(odd2, 2, odd1)
            t[2 * step], t[3 * step] = fma(even2, 4, even1), fma(odd2, 8, odd1) + s[5 * pitch]
        return
    for c in range(0, count, lanes(out)):
        keep_rolled()
        s, t = products + c, out + c
        even1, odd1 = s[pitch] + s[2 * pitch], s[pitch] - s[2 * pitch]
        even2, odd2 = s[3 * pitch] + s[4 * pitch], s[3 * pitch] - s[4 * pitch]
        even3, odd3 = s[5 * pitch] + s[6 * pitch], s[5 * pitch] - s[6 * pitch]
        t[0], t[step] = s[0] + even1 + (even2 + even3), fma(odd3, 0.5, fma(odd2, 2, odd1))
        t[2 * step], t[3 * step] = fma(even3, 0.25, fma(even2, 4, even1)), fma(odd3, 0.125, fma(odd2, 8, odd1))
        t[4 * step] = fma(even3, 0.0625, fma(even2, 16, even1))
        t[5 * step] = fma(odd3, 0.03125, fma(odd2, 32, odd1)) + s[7 * pitch]
