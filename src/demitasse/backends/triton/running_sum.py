"""The running sum along each plane; its backward runs from the other end.

For planes longer than a tile, one launch finds the pieces' totals, and another adds those up in float64.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from demitasse.backends import geometry
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block, load
from demitasse.backends.triton.launch import Table
from demitasse.backends.triton.planes import locate, tiling, unless_ignored


@triton.jit
def _scan(
    x: Block, y: Block, totals: Block, table: Block, planes: Block, positions: Block, stride: Block,
    pieces: Block, channels: Block, WRITES: tl.constexpr, REVERSE: tl.constexpr, IGNORES: tl.constexpr,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    piece, plane, exists, position, offset = locate(planes, positions, stride, GROUP, POSITIONS, PLANES, INDEX)
    inside, turn = exists & (position < positions), pieces - 1 - piece if REVERSE else piece
    v = load(x + offset, inside, WORK)
    if WRITES:
        before = load(totals + plane * pieces + turn - 1, exists & (turn > 0), WORK)
        sums = tl.cumsum(v.to(tl.float64), 0, reverse=REVERSE).to(WORK) + before
        tl.store(y + offset, unless_ignored(sums, v, table, plane, channels, IGNORES), inside)
    else:
        tl.store(totals + plane * pieces + turn, tl.sum(v.to(tl.float64), 0, keep_dims=True), exists)


@triton.jit
def _accumulate(totals: Block, planes: Block, pieces: Block, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """PyTorch's own running sum on a GPU does not repeat to the bit."""
    plane = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    carry = tl.zeros((ROWS, 1), tl.float64)
    for start in range(0, pieces, COLUMNS):
        piece = start + tl.arange(0, COLUMNS)[None, :]
        inside = (plane < planes) & (piece < pieces)
        v = tl.load(totals + plane * pieces + piece, inside, 0)
        tl.store(totals + plane * pieces + piece, tl.cumsum(v, 1) + carry, inside)
        carry += tl.sum(v, 1, keep_dims=True)


def _launch(x: Spec, ignored: tuple[int, ...], reverse: bool) -> Launch:
    rows, tiles = geometry.channel_table(x, ignored), tiling(x, geometry.planes(x))
    arguments = {"pieces": tiles.pieces, "channels": len(rows[0]), "REVERSE": reverse, "IGNORES": bool(ignored)}
    total, scan = (tiles.launcher(_scan, WRITES=writes, **arguments) for writes in (False, True))
    accumulate, table = tiles.piece_launcher(_accumulate), Table(rows)

    def run(x: Tensor, y: Tensor) -> None:
        totals = constants = table.beside(x)
        if tiles.pieces > 1:
            totals = constants.new_empty(tiles.planes, tiles.pieces)
            total(x, y, totals, constants)
            accumulate(totals)
        scan(x, y, totals, constants)

    return run


def forward(plan: Plan, x: Buffer, y: Buffer, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, ignored, reverse=False), x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, ignored, reverse=True), dy, dx)
