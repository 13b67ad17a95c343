"""y[t] = x[t] / x[t-1] - 1 along each plane, and 0 at its start."""

import torch
import triton
import triton.language as tl

from demitasse.backends import geometry
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block, divide, load
from demitasse.backends.triton.launch import Table
from demitasse.backends.triton.planes import locate, tiling, unless_ignored


@triton.jit
def _returns(
    x: Block, dy: Block, out: Block, table: Block, planes: Block, positions: Block, stride: Block, channels: Block,
    BACKWARD: tl.constexpr, IGNORES: tl.constexpr,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    _, plane, exists, position, offset = locate(planes, positions, stride, GROUP, POSITIONS, PLANES, INDEX)
    inside = exists & (position < positions)
    has_earlier, has_later = inside & (position > 0), exists & (position + 1 < positions)
    here, earlier = load(x + offset, inside, WORK), load(x + offset - stride, has_earlier, WORK)
    if BACKWARD:
        given = load(dy + offset, inside, WORK)
        following = load(dy + offset + stride, has_later, WORK) * (
            load(x + offset + stride, has_later, WORK) / here / here
        )
        result = tl.where(has_earlier, given / earlier, 0) - tl.where(has_later, following, 0)
    else:
        given, result = here, tl.where(has_earlier, divide(here, earlier) - 1, 0)
    tl.store(out + offset, unless_ignored(result, given, table, plane, channels, IGNORES), inside)


def _launch(x: Spec, ignored: tuple[int, ...], backward: bool) -> Launch:
    rows = geometry.channel_table(x, ignored)
    table, tiles = Table(rows), tiling(x, geometry.planes(x))
    run = tiles.launcher(_returns, channels=len(rows[0]), BACKWARD=backward, IGNORES=bool(ignored))
    return lambda x, dy, out: run(x, dy, out, table.beside(x))


def forward(plan: Plan, x: Buffer, y: Buffer, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, ignored, backward=False), x, x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, ignored, backward=True), x, dy, dx)
