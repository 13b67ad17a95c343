"""Local response normalisation.

With t = k + a Σ x² over the window, y = x t^-β and dx = dy t^-β - 2 a β x Σ q over the mirrored window, where
q = dy y / t. A window runs down the rows, along them, or both. For a small one the backward computes each neighbour's q
anew, from loads that the compiler shares; for a large one a first launch stores q.
"""

from typing import Any

import triton
import triton.language as tl

from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec, working_type
from demitasse.backends.triton.elementary import Block, exponent, load, number, over, power
from demitasse.backends.triton.grid import locate, neighbour, tiling
from demitasse.backends.triton.launch import launcher

_TILE = 2048
_WARPS = 8
_STACK = 8  # Rows that one thread takes where their windows overlap.
_STACKED_TILE = 256
_UNROLLED = tl.constexpr(9)  # The most values in a small window.


@triton.jit
def _read(source: Block, place: Block, down: Block, along: Block, WORK: tl.constexpr) -> Block:
    offset, inside = neighbour(place, down, along)
    return load(source + offset, inside, WORK)


@triton.jit
def _window_sum(
    source: Block, place: Block, top: tl.constexpr, left: tl.constexpr, stride: Block,
    TALL: tl.constexpr, WIDE: tl.constexpr, SQUARES: tl.constexpr, WORK: tl.constexpr,
) -> Block:  # fmt: skip
    """The sum over `TALL` rows from `top` and `WIDE` steps of `stride` from `left`."""
    total = tl.zeros(place[0].shape, WORK)
    if TALL * WIDE <= _UNROLLED:
        for n in tl.static_range(TALL * WIDE):
            v = _read(source, place, top + n // WIDE, (left + n % WIDE) * stride, WORK)
            total += v * v if SQUARES else v
    else:
        for i in range(TALL):
            line = tl.zeros_like(total)
            for j in range(WIDE):
                v = _read(source, place, top + i, (left + j) * stride, WORK)
                line += v * v if SQUARES else v
            total += line
    return total


@triton.jit
def _t(
    x: Block, place: Block, down: tl.constexpr, along: tl.constexpr, stride: Block,
    a: Block, k: Block, WINDOW: tl.constexpr,
) -> Block:  # fmt: skip
    squares = _window_sum(x, place, WINDOW[0] + down, WINDOW[2] + along, stride, WINDOW[1], WINDOW[3], True, a.dtype)
    return k + a * squares


@triton.jit
def _q(
    x: Block, dy: Block, place: Block, down: tl.constexpr, along: tl.constexpr, stride: Block,
    a: Block, k: Block, p: Block, P: tl.constexpr, WINDOW: tl.constexpr,
) -> Block:  # fmt: skip
    t = _t(x, place, down, along, stride, a, k, WINDOW)
    product = (
        _read(dy, place, down, along * stride, a.dtype)
        * power(t, p, P)
        * _read(x, place, down, along * stride, a.dtype)
    )
    return tl.where(neighbour(place, down, along * stride)[1], over(product, t, P), 0)


@triton.jit
def _lrn(
    x: Block, dy: Block, q: Block, out: Block, rows: Block, height: Block, width: Block, stride: Block,
    a: tl.float64, k: tl.float64, p: tl.float64, P: tl.constexpr,
    TOP: tl.constexpr, TALL: tl.constexpr, LEFT: tl.constexpr, WIDE: tl.constexpr, RESULT: tl.constexpr,
    STACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """`RESULT` is "y", "q" or "dx"; p is -β. All loads come before the stores, or the compiler could not share them."""
    WINDOW: tl.constexpr = TOP, TALL, LEFT, WIDE
    _, place = locate(rows, height, width, ROWS, COLUMNS, INDEX, STACK)
    a, k, results = number(a, WORK), number(k, WORK), ()
    for row in tl.static_range(STACK):
        here, scale = _read(x, place, row, 0, WORK), power(_t(x, place, row, 0, stride, a, k, WINDOW), p, P)
        if RESULT == "y":
            result = here * scale
        elif RESULT == "q":
            result = _q(x, dy, place, row, 0, stride, a, k, p, P, WINDOW)
        else:
            if TALL * WIDE <= _UNROLLED:
                total = tl.zeros_like(here)
                for i in tl.static_range(1 - TOP - TALL, 1 - TOP):
                    for j in tl.static_range(1 - LEFT - WIDE, 1 - LEFT):
                        total += _q(x, dy, place, row + i, j, stride, a, k, p, P, WINDOW)
            else:
                total = _window_sum(q, place, row + 1 - TOP - TALL, 1 - LEFT - WIDE, stride, TALL, WIDE, False, WORK)
            result = _read(dy, place, row, 0, WORK) * scale + 2 * a * number(p, WORK) * here * total
        results += (result,)  # type: ignore[assignment]
    for row in tl.static_range(STACK):
        offset, inside = neighbour(place, row, 0)
        tl.store(out + offset, results[row], inside)


def _launcher(
    x: Spec, result: str, before: int, after: int, a: float, beta: float, k: float, within: bool
) -> tuple[Launch, int]:
    """The launch, and the number of values in a window."""
    if within:
        height, length, stride = x.shape[2], x.shape[3], x.position_stride
    elif x.channel_stride == 1:
        height, length, stride = 1, x.channels, 1
    else:
        height, length, stride = x.channels, 1, x.positions
    top, left = -min(before, height - 1), -min(before, length - 1)
    tall, wide = min(after, height - 1) + 1 - top, min(after, length - 1) + 1 - left
    stack = min(_STACK // (2 if wide > 1 else 1), height) if tall > 1 and tall * wide <= _UNROLLED.value else 1
    tile = _STACKED_TILE if stack > 1 else _TILE // 2 if result == "dx" else _TILE
    programs, arguments = tiling(x, height, length * stride, tile, stack)
    window = {"stride": stride, "TOP": top, "TALL": tall, "LEFT": left, "WIDE": wide, "RESULT": result, "STACK": stack}
    return launcher(_lrn, programs, _WARPS, a=a, k=k, **exponent(-beta), **window, **arguments), tall * wide


def forward(plan: Plan, x: Buffer, y: Buffer, *arguments: Any) -> None:
    plan.add(_launcher(x.spec, "y", *arguments)[0], x, x, x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, *arguments: Any) -> None:
    gradient, window = _launcher(x.spec, "dx", *arguments)
    q = x
    if window > _UNROLLED.value:
        q = plan.temporary(x.spec.size, working_type(x.dtype))
        plan.add(_launcher(x.spec, "q", *arguments)[0], x, dy, q, q)
    plan.add(gradient, x, dy, q, dx)
