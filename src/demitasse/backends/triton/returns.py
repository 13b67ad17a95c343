"""y[t] = x[t] / x[t-1] - 1 along each plane, and 0 at its start.

With gaps, a value's neighbour is the nearest that is not NaN. Only the values beside a gap walk across it.
"""

import torch
import triton
import triton.language as tl

from demitasse.backends import geometry
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block, divide, load
from demitasse.backends.triton.launch import Table
from demitasse.backends.triton.planes import locate, positions_of, tiling, unless_ignored


@triton.jit
def _neighbour(
    x: Block, position: Block, present: Block, positions: Block, stride: Block,
    STEP: tl.constexpr, GAPS: tl.constexpr, WORK: tl.constexpr,
) -> Block:  # fmt: skip
    """From the pointers to a tile's values: each one's neighbour, how far away it is, and whether there is one."""
    distance = tl.full(x.shape, STEP, position.dtype) if GAPS else STEP
    exists = present & (position + STEP >= 0) & (position + STEP < positions)
    found = load(x + STEP * stride, exists, WORK)
    if GAPS:
        while tl.max((found != found).to(tl.int32)) > 0:
            seeks = found != found
            distance += tl.where(seeks, STEP, 0)
            exists = exists & (position + distance >= 0) & (position + distance < positions)
            found = tl.where(seeks, load(x + distance * stride, seeks & exists, WORK), found)
    return found, distance * stride, exists


@triton.jit
def _returns(
    x: Block, dy: Block, out: Block, table: Block, planes: Block, positions: Block, stride: Block, channels: Block,
    BACKWARD: tl.constexpr, GAPS: tl.constexpr, IGNORES: tl.constexpr,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    piece, plane, exists, start = locate(tl.program_id(0), planes, positions, stride, GROUP, PLANES, INDEX)
    position = positions_of(piece, POSITIONS)
    offset, inside = start + position * stride, exists & (position < positions)
    here = load(x + offset, inside, WORK)
    present = inside & (here == here) if GAPS else inside
    earlier, _, has_earlier = _neighbour(x + offset, position, present, positions, stride, -1, GAPS, WORK)
    if BACKWARD:
        later, ahead, has_later = _neighbour(x + offset, position, present, positions, stride, 1, GAPS, WORK)
        given, following = load(dy + offset, inside, WORK), load(dy + offset + ahead, has_later, WORK)
        result = tl.where(has_earlier, given / earlier, 0) - tl.where(has_later, following * (later / here / here), 0)
    else:
        given, result = here, tl.where(has_earlier, divide(here, earlier) - 1, tl.where(present, 0, here))
    tl.store(out + offset, unless_ignored(result, given, table, plane, channels, IGNORES), inside)


def _launch(x: Spec, gaps: bool, ignored: tuple[int, ...], backward: bool) -> Launch:
    rows = geometry.channel_table(x, ignored)
    table, tiles = Table(rows, bool(ignored)), tiling(x, geometry.planes(x), 1024)._replace(per_thread=8)
    run = tiles.launcher(_returns, channels=len(rows[0]), BACKWARD=backward, GAPS=gaps, IGNORES=bool(ignored))
    return lambda x, dy, out: run(x, dy, out, table.beside(x))


def forward(plan: Plan, x: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, gaps, ignored, backward=False), x, x, y)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype
) -> None:
    plan.add(_launch(x.spec, gaps, ignored, backward=True), x, dy, dx)
