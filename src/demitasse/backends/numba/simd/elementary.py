"""Logarithms and powers of vectors. The C library's take one value at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from demitasse.backends.numba.simd.inlining import inline, inline_overload
from demitasse.backends.numba.simd.static import Static
from demitasse.backends.numba.simd.vector import (
    Vec,
    convert,
    estimate_rsqrt,
    every,
    fma,
    full,
    library_pow,
    reinterpret,
    sqrt,
    where,
)


def _log2(t: Vec, unit: float) -> Vec:
    """`unit * log2(t)`, for positive normal numbers."""


def _exp2(z: Vec) -> Vec:
    """`2 ** z`, where that is a normal number."""


def log(t: Vec) -> Vec:
    """The natural logarithm."""


@inline_overload(_log2)
def _log2_for(t: Any, unit: Any) -> Callable[..., Vec]:
    info = np.finfo(t.dtype.name)
    fraction = info.nmant
    root_half = int(info.dtype.type(math.sqrt(0.5)).view(f"i{info.dtype.itemsize}"))
    # ln m = 2 (s + s³/3 + s⁵/5 + ...) with s = (m - 1) / (m + 1), which is at most 0.172 in size.
    series = tuple(2 / math.log(2) / n for n in range(9 if info.bits == 32 else 19, 0, -2))

    def implementation(t: Vec, unit: float) -> Vec:
        e = (reinterpret(t) - root_half) >> fraction
        m = reinterpret(reinterpret(t) - (e << fraction))  # t = m 2^e, with m in [√½, √2)
        s = (m - 1) / (m + 1)
        total = full(t, series[0] * unit)
        for n in range(1, len(series)):
            total = fma(total, s * s, series[n] * unit)
        return fma(total, s, convert(e, t) * unit)

    return implementation


@inline_overload(_exp2)
def _exp2_for(z: Any) -> Callable[..., Vec]:
    info = np.finfo(z.dtype.name)
    fraction = info.nmant
    rounder = 1.5 * 2.0**fraction  # A sum with this holds the nearest integer in its last bits.
    series = tuple(math.log(2) ** n / math.factorial(n) for n in range(6 if info.bits == 32 else 13, -1, -1))

    def implementation(z: Vec) -> Vec:
        rounded = z + rounder
        rest = z - (rounded - rounder)
        total = full(z, series[0])
        for n in range(1, len(series)):
            total = fma(total, rest, series[n])
        return reinterpret(reinterpret(total) + (reinterpret(rounded) << fraction))

    return implementation


@inline_overload(log)
def _log_for(t: Any) -> Callable[..., Vec]:
    tiny, ln2 = float(np.finfo(t.dtype.name).tiny), math.log(2)

    def implementation(t: Vec) -> Vec:
        if every((t >= tiny) & (t < math.inf)):
            return _log2(t, ln2)
        subnormal = t < tiny
        y = _log2(where(subnormal, t * 2.0**64, t), ln2) - where(subnormal, full(t, 64 * ln2), 0)
        return where(t > 0, where(t < math.inf, y, t), where(t == 0, full(t, -math.inf), math.nan))

    return implementation


@inline
def fraction_exp(z: Vec) -> Vec:
    """`e ** z` in float32, for `z` that is not positive."""
    return where(z >= -87, _exp2(z * (1 / math.log(2))), where(z == z, 0, z))


class Exponent(NamedTuple):
    """An exponent, with the way to raise to it. Make one with `exponent`."""

    method: Static
    value: float
    low: float  # Bases in [low, high] are normal numbers, as their powers are.
    high: float


def _by_logarithm(t: Vec, p: Exponent) -> Vec:
    if every((t >= p.low) & (t <= p.high)):
        return _exp2(_log2(t, p.value))
    return library_pow(t, p.value)


def _by_estimate(t: Vec, p: Exponent) -> Vec:
    """`t ** -0.75` in float32, for `t` from the smallest normal number up."""
    r = estimate_rsqrt(t)
    u = r * estimate_rsqrt(r)
    cube = u * u * u
    error = fma(-(t * u), cube, 1)  # 1 - t u⁴; the result is u³ (1 - error) ** -0.75
    return where(t == math.inf, 0, fma(cube * error, fma(error, 21 / 32, 0.75), cube))


_METHODS: dict[str, Callable[[Vec, Exponent], Vec]] = {
    "0": lambda t, p: full(t, 1),
    "1": lambda t, p: t,
    "2": lambda t, p: t * t,
    "-1": lambda t, p: 1 / t,
    "0.5": lambda t, p: sqrt(t),
    "-0.5": lambda t, p: 1 / sqrt(t),
    "-0.75": lambda t, p: 1 / (sqrt(t) * sqrt(sqrt(t))),
    "estimate": _by_estimate,
    "logarithm": _by_logarithm,
}


@functools.lru_cache(256)
def exponent(value: float, dtype: torch.dtype, least: float = 0.0) -> Exponent:
    """Prepare to raise vectors of `dtype`, whose values are at least `least`, to `value`."""
    info = torch.finfo(dtype)
    method = f"{value + 0.0:.17g}"
    if value == -0.75 and dtype == torch.float32 and least >= info.tiny:
        method = "estimate"
    reach = (-math.log2(info.tiny) - 2) / max(abs(value), 1)
    return Exponent(Static(method if method in _METHODS else "logarithm"), value, 2**-reach, 2**reach)


def power(t: Vec, p: Exponent) -> Vec:
    """`t ** p`, for `t` that is not negative."""


@inline_overload(power)
def _power_for(t: Any, p: Any) -> Callable[..., Vec]:
    return _METHODS[p[0].value]
