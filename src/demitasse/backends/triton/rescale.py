"""y = (v - origin) / spread * gain + bias, where v is x or its logarithm, and origin and spread may be a plane's own.

Planes that fit in a tile are read once. Longer ones take three launches: measure the pieces, merge, and apply.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from demitasse.backends import geometry
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec, working_type
from demitasse.backends.triton import statistics
from demitasse.backends.triton.elementary import Block, divide, load, number
from demitasse.backends.triton.launch import Table
from demitasse.backends.triton.planes import locate, tiling, unless_ignored
from demitasse.backends.triton.statistics import measure, read, write

_WHOLE_BYTES = 1 << 16  # What a program can hold in registers, with room to work.


@triton.jit
def _range(v: Block, dy: Block, s: Block, gain: Block, bias: Block, BACKWARD: tl.constexpr) -> Block:
    shift, sum_d, _, sum_dy, sum_dy_d, low, high, n_low, n_high = s
    span = tl.where(sum_d == sum_d, high - low, float("nan"))  # The extremes skip NaN, but the sum does not.
    if BACKWARD:
        a = tl.where(span == 0, 0, gain / span)
        stretch = tl.where(span == 0, 0, a * (sum_dy_d + (shift - low) * sum_dy) / span)
        at_low, at_high = (v == low).to(v.dtype), (v == high).to(v.dtype)
        result = dy * a + at_low * ((stretch - a * sum_dy) / n_low) - at_high * (stretch / n_high)
    else:
        result = divide(v - low, tl.broadcast_to(tl.where(span == 0, 1, span), v.shape)) * gain + bias
    return result


@triton.jit
def _standard(
    v: Block, dy: Block, s: Block, n: Block, origin: Block, gain: Block, bias: Block, eps: Block,
    CENTER: tl.constexpr, STDEV: tl.constexpr, BACKWARD: tl.constexpr,
) -> Block:  # fmt: skip
    shift, offset, sum_dy, sum_dy_d = s[0], s[1] / n, s[3], s[4]
    a = gain
    if STDEV:
        variance = s[2] / n - offset * offset
        std = tl.sqrt(tl.where(variance < 0, 0, variance))
        spread = tl.where(std + eps == 0, 1, std + eps)
        a = gain / spread
    if BACKWARD:
        result = (dy - sum_dy / n if CENTER else dy) * a
        if STDEV:
            moment = sum_dy_d + (-offset if CENTER else shift - origin) * sum_dy
            result -= (v - shift - offset) * tl.where(std == 0, 0, a * (moment / n / spread) / std)
    else:
        result = (v - shift - offset if CENTER else v - origin) * a + bias
    return result


@triton.jit
def _rescale(
    x: Block, dy: Block, out: Block, measured: Block, table: Block,
    planes: Block, positions: Block, stride: Block, channels: Block, eps: tl.float64,
    LOG: tl.constexpr, CENTER: tl.constexpr, SPREAD: tl.constexpr, BACKWARD: tl.constexpr, IGNORES: tl.constexpr,
    BY_CHANNEL: tl.constexpr, USED: tl.constexpr, PHASE: tl.constexpr,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """`PHASE` is "measure", "apply" or "both"."""
    piece, plane, exists, position, offset = locate(planes, positions, stride, GROUP, POSITIONS, PLANES, INDEX)
    inside = exists & (position < positions)
    raw = load(x + offset, inside, WORK)
    v = tl.log(raw) if LOG else raw
    given = load(dy + offset, inside, WORK) if BACKWARD else raw
    if PHASE == "apply":
        s = read(measured + plane, tl.cast(planes, tl.int64), exists, USED)
    else:
        start = (plane // stride * positions + piece * POSITIONS) * stride + plane % stride
        first, n = load(x + start, exists, WORK), tl.minimum(positions - piece * POSITIONS, POSITIONS).to(WORK)
        s = measure(v, given, tl.log(first) if LOG else first, inside, n)
    if PHASE == "measure":
        pieces = tl.cdiv(positions, POSITIONS)
        write(measured + plane * pieces + piece, tl.cast(planes, tl.int64) * pieces, s, exists, USED)
    else:
        constants = table + plane % channels if BY_CHANNEL else table
        gain, bias = tl.load(constants + 2 * channels).to(WORK), tl.load(constants + 3 * channels).to(WORK)
        if SPREAD == "range":
            result = _range(v, given, s, gain, bias, BACKWARD)
        else:
            origin, count = tl.load(constants + channels).to(WORK), tl.cast(positions, WORK)
            result = _standard(
                v, given, s, count, origin, gain, bias, number(eps, WORK), CENTER, SPREAD == "stdev", BACKWARD
            )
        if LOG and BACKWARD:
            result /= raw
        tl.store(out + offset, unless_ignored(result, given, table, plane, channels, IGNORES), inside)


def _launch(
    x: Spec, backward: bool, log: bool, center: bool, spread: str, eps: float, across: bool,
    origin: tuple[float, ...], gain: tuple[float, ...], bias: tuple[float, ...],
    ignored: tuple[int, ...], _: torch.dtype,
) -> Launch:  # fmt: skip
    rows, work = geometry.channel_table(x, ignored, origin, gain, bias), working_type(x.dtype)
    measures, ranges, table = center or spread != "none", spread == "range", Table(rows)
    planes = geometry.rescaled_planes(x, measures, across, by_channel=len(rows[0]) > 1)
    tiles = tiling(x, planes, _WHOLE_BYTES // work.itemsize // (1 + backward)) if measures else tiling(x, planes)
    fields = True, True, spread == "stdev", backward, backward, ranges, ranges, *[ranges and backward] * 2
    used = sum(1 << n for n, is_used in enumerate(fields) if is_used and measures)
    mode = {
        "LOG": log,
        "CENTER": center,
        "SPREAD": spread,
        "BACKWARD": backward,
        "IGNORES": bool(ignored),
        "USED": used,
    }

    def phase(name: str) -> Launch:
        return tiles.launcher(_rescale, channels=len(rows[0]), BY_CHANNEL=len(rows[0]) > 1, eps=eps, PHASE=name, **mode)

    if tiles.pieces == 1 or not measures:
        once = phase("both" if measures else "apply")
        return lambda x, dy, out: once(x, dy, out, out, table.beside(x))
    measure, apply, piece_size = phase("measure"), phase("apply"), tiles.arguments["POSITIONS"]
    merge = tiles.piece_launcher(statistics.merge, positions=planes.positions, piece_size=piece_size, USED=used)

    def run(x: Tensor, dy: Tensor, out: Tensor) -> None:
        parts = x.new_empty(statistics.FIELDS, tiles.planes, tiles.pieces, dtype=work)
        whole, constants = parts.new_empty(statistics.FIELDS, tiles.planes), table.beside(x)
        measure(x, dy, out, parts, constants)
        merge(parts, whole)
        apply(x, dy, out, whole, constants)

    return run


def forward(plan: Plan, x: Buffer, y: Buffer, *arguments: Any) -> None:
    plan.add(_launch(x.spec, False, *arguments), x, x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, *arguments: Any) -> None:
    plan.add(_launch(x.spec, True, *arguments), x, dy, dx)
