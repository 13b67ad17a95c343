"""Tiles of positions and planes, for kernels that work along planes.

Short planes share a tile, and long ones are cut into pieces, so that any shape fills the device.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from demitasse.backends.geometry import Planes, ceil_div, power_of_two
from demitasse.backends.plan import Launch
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block
from demitasse.backends.triton.launch import launcher, types_for

_TILE = 4096


class Tiling(NamedTuple):
    planes: int
    pieces: int  # Of each plane.
    arguments: dict[str, Any]

    def launcher(self, kernel: Any, **arguments: Any) -> Launch:
        own = self.arguments
        programs = ceil_div(self.planes, own["GROUP"]) * self.pieces
        return launcher(kernel, programs, max(own["POSITIONS"] * own["PLANES"], 2048), **own, **arguments)

    def piece_launcher(self, kernel: Any, **arguments: Any) -> Launch:
        """For a kernel that goes through a table with a row for each plane and a column for each piece."""
        columns = min(power_of_two(self.pieces), 1024)
        rows = max(256 // columns, 1)
        sizes = {"planes": self.planes, "pieces": self.pieces, "ROWS": rows, "COLUMNS": columns}
        return launcher(kernel, ceil_div(self.planes, rows), 4 * rows * columns, **sizes, **arguments)


def tiling(x: Spec, planes: Planes, whole: int = _TILE) -> Tiling:
    """A tile grows to `whole` values if it can then hold a contiguous plane from end to end."""
    abreast = min(power_of_two(planes.stride), 32)  # Channels-last planes that fill a line of the cache.
    positions = power_of_two(planes.positions)
    if positions * abreast > (whole if abreast == 1 else _TILE):
        positions = _TILE if abreast == 1 else _TILE // max(abreast, 4)
    width = max(_TILE // 4 // positions, abreast)
    group = width // planes.stride * planes.stride or width  # Whole samples, if they fit.
    sizes = {"planes": planes.number, "positions": planes.positions, "stride": planes.stride}
    arguments = sizes | {"GROUP": group, "POSITIONS": positions, "PLANES": width} | types_for(x)
    return Tiling(planes.number, ceil_div(planes.positions, positions), arguments)


@triton.jit
def unless_ignored(
    result: Block, given: Block, table: Block, plane: Block, channels: Block, IGNORES: tl.constexpr
) -> Block:
    """The table's first row marks the channels that pass through."""
    return tl.where(tl.load(table + plane % channels) == 1, given, result) if IGNORES else result


@triton.jit
def locate(
    planes: Block, positions: Block, stride: Block,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, INDEX: tl.constexpr,
) -> Block:  # fmt: skip
    """This program's piece; its planes, as a row, and which exist; its positions, as a column; and their offsets."""
    program, groups, lane = tl.program_id(0).to(INDEX), tl.cdiv(planes, GROUP), tl.arange(0, PLANES)[None, :]
    piece, plane = program // groups, program % groups * GROUP + lane
    position = piece * POSITIONS + tl.arange(0, POSITIONS)[:, None]
    offset = (plane // stride * positions + position) * stride + plane % stride
    return piece, plane, (lane < GROUP) & (plane < planes), position, offset
