"""The running sum along each plane; its backward runs from the other end. With gaps, the NaNs of `marks` are skipped.

A program carries its sum from tile to tile in float64. Where the planes are too few to fill the device, they are cut
into pieces, and a first launch finds the pieces' totals.
"""

import torch
import triton
import triton.language as tl

from demitasse.backends import geometry
from demitasse.backends.geometry import ceil_div, power_of_two
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.triton.elementary import Block, load
from demitasse.backends.triton.launch import Table
from demitasse.backends.triton.planes import locate, positions_of, tiling, unless_ignored

_TILE = 2048
_PROGRAMS = 256  # Enough to fill a large device.
_MOST_PIECES = 256


@triton.jit
def _scan(
    x: Block, marks: Block, y: Block, totals: Block, table: Block, planes: Block, positions: Block, stride: Block,
    steps: Block, channels: Block, WRITES: tl.constexpr, REVERSE: tl.constexpr, GAPS: tl.constexpr,
    IGNORES: tl.constexpr, PIECES: tl.constexpr,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """`totals` has a row for each of the pieces, which are `PIECES` at most."""
    piece, plane, exists, start = locate(tl.program_id(0), planes, positions, stride, GROUP, PLANES, INDEX)
    tiles, carry = tl.cdiv(positions, POSITIONS), tl.zeros((1, PLANES), tl.float64)
    if WRITES and PIECES > 1:
        earlier = tl.arange(0, PIECES)[:, None]
        carry = tl.sum(tl.load(totals + earlier * planes + plane, exists & (earlier < piece), 0), 0, keep_dims=True)
    for tile in range(piece * steps, tl.minimum(piece * steps + steps, tiles)):
        position = positions_of(tiles - 1 - tile if REVERSE else tile, POSITIONS)
        offset, inside = start + position * stride, exists & (position < positions)
        given = load(x + offset, inside, WORK)
        mark = load(marks + offset, inside, WORK) if REVERSE else given
        v = tl.where(mark == mark, given, 0) if GAPS else given
        if WRITES:
            sums = (tl.cumsum(v.to(tl.float64), 0, reverse=REVERSE) + carry).to(WORK)
            if GAPS:
                sums = tl.where(mark == mark, sums, 0 if REVERSE else mark)
            tl.store(y + offset, unless_ignored(sums, given, table, plane, channels, IGNORES), inside)
        carry += tl.sum(v.to(tl.float64), 0, keep_dims=True)
    if not WRITES:
        tl.store(totals + piece * planes + plane, carry, exists)


def _add(plan: Plan, x: Buffer, marks: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], reverse: bool) -> None:
    rows, tiles = geometry.channel_table(marks.spec, ignored), tiling(marks.spec, geometry.planes(marks.spec), _TILE)
    pieces = 1 if tiles.groups >= _PROGRAMS else min(ceil_div(4 * _PROGRAMS, tiles.groups), _MOST_PIECES)
    tiles = tiles._replace(steps=max(ceil_div(tiles.pieces, pieces), 4), per_thread=8)
    table = Table(rows, bool(ignored))
    totals = plan.temporary(tiles.pieces * tiles.planes.number, torch.float64) if tiles.pieces > 1 else x
    for writes in (False, True) if tiles.pieces > 1 else (True,):
        scan = tiles.launcher(
            _scan, steps=tiles.steps, channels=len(rows[0]), WRITES=writes, REVERSE=reverse, GAPS=gaps,
            IGNORES=bool(ignored), PIECES=power_of_two(tiles.pieces),
        )  # fmt: skip
        plan.add(lambda *tensors, scan=scan: scan(*tensors, table.beside(tensors[0])), x, marks, y, totals)


def forward(plan: Plan, x: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype) -> None:
    _add(plan, x, x, y, gaps, ignored, reverse=False)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype
) -> None:
    _add(plan, dy, x, dx, gaps, ignored, reverse=True)
