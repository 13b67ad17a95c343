"""Total variation. Each value has the differences u, to its right-hand neighbour, and v, to the one below."""

from typing import Any

import torch
import triton
import triton.language as tl

from demitasse.backends.geometry import ceil_div
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block, exponent, load, number, power
from demitasse.backends.triton.grid import locate, neighbour, tiling
from demitasse.backends.triton.launch import launcher

_TILE = 2048
_WARPS = 8


@triton.jit
def _differences(
    x: Block, place: Block, down: Block, along: Block, stride: Block, ISOTROPIC: tl.constexpr, WORK: tl.constexpr
) -> Block:
    """u and v of a neighbour; 0 where they do not count."""
    offset, inside = neighbour(place, down, along)
    right, has_right = neighbour(place, down, along + stride)
    below, has_below = neighbour(place, down + 1, along)
    here = load(x + offset, inside, WORK)
    u, v = here - load(x + right, has_right, WORK), here - load(x + below, has_below, WORK)
    if ISOTROPIC:
        has_right = has_right & has_below
        has_below = has_right
    return tl.where(inside & has_right, u, 0), tl.where(inside & has_below, v, 0)


@triton.jit
def _power_or_zero(t: Block, p: Block, P: tl.constexpr) -> Block:
    return tl.where(t == 0, 0, power(tl.where(t == 0, 1, t), p, P))


@triton.jit
def _derivative(d: Block, other: Block, p: Block, P: tl.constexpr, ISOTROPIC: tl.constexpr) -> Block:
    """A term's derivative by one of its differences, over β."""
    if ISOTROPIC:
        derivative = d if P == 0 else d * _power_or_zero(d * d + other * other, p, P)
    else:
        size = _power_or_zero(tl.abs(d), p, P)
        derivative = tl.where(d < 0, -size, size)
    return derivative


@triton.jit
def _forward(
    x: Block, sums: Block, rows: Block, height: Block, width: Block, stride: Block, scale: tl.float64, p: tl.float64,
    P: tl.constexpr, ISOTROPIC: tl.constexpr, EACH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """A sum for the tile, or with `EACH` for each of its rows, which can belong to different entries."""
    row, place = locate(rows, height, width, ROWS, COLUMNS, INDEX)
    u, v = _differences(x, place, 0, 0, stride, ISOTROPIC, WORK)
    if ISOTROPIC:
        terms = _power_or_zero(u * u + v * v, p, P)
    else:
        terms = _power_or_zero(tl.abs(u), p, P) + _power_or_zero(tl.abs(v), p, P)
    if EACH:
        across = tl.cdiv(width, COLUMNS)
        tl.store(sums + row * across + tl.program_id(0) % across, tl.sum(terms, 1, keep_dims=True), row < rows)
    else:
        tl.store(sums + tl.program_id(0), tl.sum(terms) * number(scale, WORK))


@triton.jit
def _backward(
    x: Block, dy: Block, dx: Block, rows: Block, height: Block, width: Block, stride: Block, entry_rows: Block,
    scale: tl.float64, p: tl.float64, P: tl.constexpr, ISOTROPIC: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    row, place = locate(rows, height, width, ROWS, COLUMNS, INDEX)
    u, v = _differences(x, place, 0, 0, stride, ISOTROPIC, WORK)
    left_u, left_v = _differences(x, place, 0, -stride, stride, ISOTROPIC, WORK)
    above_u, above_v = _differences(x, place, -1, 0, stride, ISOTROPIC, WORK)
    own = (
        _derivative(u, v, p, P, ISOTROPIC)
        + _derivative(v, u, p, P, ISOTROPIC)
        - _derivative(left_u, left_v, p, P, ISOTROPIC)
    )
    # Where the entries are rows, the one above has a `dy` of its own.
    weight = tl.load(dy + row // entry_rows, row < rows, 0)
    above_weight = tl.load(dy + (row - 1) // entry_rows, (row < rows) & (row % height > 0), 0)
    result = own * weight - _derivative(above_v, above_u, p, P, ISOTROPIC) * above_weight
    offset, inside = neighbour(place, 0, 0)
    tl.store(dx + offset, result * number(scale, WORK), inside)


def _describe(x: Spec, beta: float, isotropic: bool, order: int, tile: int) -> tuple[int, dict[str, Any]]:
    """`order` is 0 for the loss and 1 for its derivative."""
    programs, arguments = tiling(x, x.shape[-2], x.shape[-1] * x.position_stride, tile)
    p = (beta / 2 if isotropic else beta) - order
    return programs, arguments | exponent(p) | {"stride": x.position_stride, "ISOTROPIC": isotropic}


def forward(plan: Plan, x: Buffer, y: Buffer, beta: float, isotropic: bool, reduction: str) -> None:
    programs, arguments = _describe(x.spec, beta, isotropic, 0, _TILE)
    each, scale = y.spec.size > 1, 1 / x.spec.size if reduction == "mean" else 1.0
    terms = launcher(_forward, programs, _WARPS, scale=scale, EACH=each, **arguments)
    count = arguments["rows"] * ceil_div(arguments["width"], arguments["COLUMNS"]) if each else programs
    sums = plan.new(Spec((*y.shape, count // y.spec.size), y.dtype, False))
    plan.add(terms, x, sums)
    plan.add(lambda sums, y: torch.sum(sums, -1, out=y), sums, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, beta: float, isotropic: bool, reduction: str) -> None:
    programs, arguments = _describe(x.spec, beta, isotropic, 1, _TILE // 2)
    scale = beta / x.spec.size if reduction == "mean" else beta
    entry_rows = arguments["rows"] // dy.spec.size
    plan.add(launcher(_backward, programs, _WARPS, entry_rows=entry_rows, scale=scale, **arguments), x, dy, dx)
