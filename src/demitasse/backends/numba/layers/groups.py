"""How a rescale takes its planes: in groups of a few contiguous ones, or of those of a channels-last sample.

Long planes and samples are cut into pieces. A *part* is a piece of one contiguous plane, or of a sample.
"""

import math
from typing import NamedTuple

from demitasse.backends.geometry import Planes, ceil_div, round_up
from demitasse.backends.numba.layers.statistics import BLOCK_ROWS
from demitasse.backends.numba.simd.inlining import inline

_GROUP = 4096  # Values in a group of small planes.
_PIECE = 16384
_COLUMN_BLOCK = 32768  # Channels-last values that stay in the cache while their columns are taken one by one.
_UNCACHED = 1 << 21  # Fewer values are likely to be in a cache, where prefetching only costs time.


class Groups(NamedTuple):
    planes: int  # In a group, like the next two.
    parts: int
    size: int
    pool: int  # Neighbouring planes that pool their statistics.
    length: int  # What is cut into pieces.
    pieces: int
    piece: int
    all_planes: int
    all_parts: int
    total: int
    pitch: int  # Of the tables, which have a column for each plane of a group.
    rows: int  # Of a block of channels-last values.
    fetches: int  # 1 if those blocks are prefetched. A bool would be compiled in.


def cut(planes: Planes, pool: int, measures: bool, lanes: int) -> Groups:
    """By the shape alone, so that sums do not depend on the number of threads."""
    positions, stride, length = planes.positions, planes.stride, planes.length
    width = stride if stride > 1 else pool * max(min(_GROUP // positions, 256) // pool, 1)
    # Each worker merges the statistics of all the pieces, which must take less time than its own pieces do.
    most = min(max(math.isqrt(positions) // 4, 1), 64) if measures else length
    pieces = min(max(length // _PIECE, 1), most)
    piece = round_up(ceil_div(length, 1 << pieces.bit_length() - 1), lanes * stride) if pieces > 1 else length
    pieces = ceil_div(length, piece)
    pitch = round_up(width, lanes) + 2 * lanes if stride > 1 else round_up(width, 4) + 4
    totals = planes.number, planes.slabs * pieces, planes.slabs * length
    blocks = min(max(_COLUMN_BLOCK // stride, 32), BLOCK_ROWS), int(planes.slabs * length >= _UNCACHED)
    return Groups(
        width, pieces * width // stride, width * positions, pool, length, pieces, piece, *totals, pitch, *blocks
    )


@inline
def piece_size(groups: Groups, piece: int) -> int:
    return min(groups.piece, groups.length - piece * groups.piece)


@inline
def start_of(groups: Groups, part: int) -> int:
    return part // groups.pieces * groups.length + part % groups.pieces * groups.piece


@inline
def own_parts(groups: Groups, group: int, first: int, last: int) -> tuple[int, int]:
    """Those of a group that are among the parts from `first` to `last` of all."""
    return max(first - group * groups.parts, 0), min(last - group * groups.parts, groups.parts)
