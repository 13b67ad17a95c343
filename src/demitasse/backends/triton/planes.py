"""Tiles of positions and planes, for kernels that work along planes.

Short planes share a tile. Long ones are cut into pieces, and a program goes through its piece tile by tile.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from demitasse.backends.geometry import Planes, ceil_div, power_of_two
from demitasse.backends.plan import Launch
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block
from demitasse.backends.triton.launch import launcher, types_for

_LINE = 128  # Bytes in a line of the cache.


class Tiling(NamedTuple):
    x: Spec
    planes: Planes
    positions: int  # Of a tile, like its width in planes.
    width: int
    group: int  # How many of those planes are used.
    steps: int = 1  # Tiles in a piece.
    per_thread: int = 16  # Values of a tile.

    @property
    def groups(self) -> int:
        return ceil_div(self.planes.number, self.group)

    @property
    def pieces(self) -> int:
        """Of each plane."""
        return ceil_div(self.planes.positions, self.positions * self.steps)

    def launcher(self, kernel: Any, **arguments: Any) -> Launch:
        sizes = {"planes": self.planes.number, "positions": self.planes.positions, "stride": self.planes.stride}
        tile = {"GROUP": self.group, "POSITIONS": self.positions, "PLANES": self.width}
        warps = min(max(self.positions * self.width // (32 * self.per_thread), 1), 32)
        return launcher(kernel, self.groups * self.pieces, warps, **sizes, **tile, **types_for(self.x), **arguments)


def tiling(x: Spec, planes: Planes, tile: int = 4096, line: int = _LINE) -> Tiling:
    """Tiles of at most `tile` values, which take `line` bytes of each channels-last position."""
    abreast = min(power_of_two(planes.stride), line // x.dtype.itemsize)
    positions = min(power_of_two(planes.positions), tile // abreast)
    width = max(min(tile, 1024) // positions, abreast)
    return Tiling(x, planes, positions, width, width // planes.stride * planes.stride or width)  # Whole samples.


@triton.jit
def unless_ignored(
    result: Block, given: Block, table: Block, plane: Block, channels: Block, IGNORES: tl.constexpr
) -> Block:
    """The table's first row marks the channels that pass through."""
    return tl.where(tl.load(table + plane % channels) == 1, given, result) if IGNORES else result


@triton.jit
def locate(
    program: Block, planes: Block, positions: Block, stride: Block,
    GROUP: tl.constexpr, PLANES: tl.constexpr, INDEX: tl.constexpr,
) -> Block:  # fmt: skip
    """A program's piece; and as rows, its planes, which of them exist, and the offsets of their first values."""
    groups, lane = tl.cdiv(planes, GROUP), tl.arange(0, PLANES)[None, :]
    plane = program.to(INDEX) % groups * GROUP + lane
    start = plane // stride * positions * stride + plane % stride
    return program.to(INDEX) // groups, plane, (lane < GROUP) & (plane < planes), start


@triton.jit
def positions_of(tile: Block, POSITIONS: tl.constexpr) -> Block:
    """As a column."""
    return tile * POSITIONS + tl.arange(0, POSITIONS)[:, None]
