"""Arithmetic that the kernels share."""

from typing import Any, TypeAlias

import triton
import triton.language as tl

# Any run-time value, or a tuple of them, in a kernel's annotations.
Block: TypeAlias = tl.tensor  # noqa: UP040 (Triton's compiler refuses a `type` alias)

_SPECIAL_EXPONENTS = (0, 1, 2, -1, 0.5, -0.5, -0.75)


def exponent(value: float) -> dict[str, Any]:
    """The arguments `p` and `P` of `power`. Only the exponents that have a quicker way are compiled in."""
    return {"p": value, "P": value if value in _SPECIAL_EXPONENTS else None}


@triton.jit
def number(value: Block, WORK: tl.constexpr) -> Block:
    """A float64 argument in the working type."""
    return tl.full((), value, tl.float64).to(WORK)


@triton.jit
def divide(a: Block, b: Block) -> Block:
    """Correctly rounded, which Triton's `/` is not in float32."""
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def root(t: Block) -> Block:
    """Triton's quick square root takes subnormal numbers for 0."""
    return tl.sqrt_rn(t) if t.dtype == tl.float32 else tl.sqrt(t)


@triton.jit
def _inverse_root(t: Block) -> Block:
    return tl.rsqrt(t) if t.dtype == tl.float32 else 1 / tl.sqrt(t)


@triton.jit
def over(a: Block, t: Block, P: tl.constexpr) -> Block:
    """a / t, without a division where `power` has found a root already."""
    return a * _inverse_root(t) * _inverse_root(t) if P == -0.75 else a / t


@triton.jit
def power(t: Block, p: Block, P: tl.constexpr) -> Block:
    if P is None:
        y = tl.exp2(tl.log2(t) * number(p, t.dtype))
    elif P == 0:
        y = tl.full(t.shape, 1, t.dtype)
    elif P == 1:
        y = t
    elif P == 2:
        y = t * t
    elif P == -1:
        y = 1 / t
    elif P == 0.5:
        y = root(t)
    elif P == -0.5:
        y = 1 / root(t)
    else:
        y = _inverse_root(t) * tl.sqrt(_inverse_root(t))
    return y


@triton.jit
def load(pointer: Block, mask: Block, WORK: tl.constexpr) -> Block:
    return tl.load(pointer, mask, 0).to(WORK)
