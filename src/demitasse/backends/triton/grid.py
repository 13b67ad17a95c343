"""Tiles of rows and columns, for kernels that read neighbours. A tile's neighbours are mostly its own values, and so
come from the first-level cache."""

from typing import Any

import triton
import triton.language as tl

from demitasse.backends.geometry import ceil_div, power_of_two, round_up
from demitasse.backends.spec import Spec
from demitasse.backends.triton.elementary import Block
from demitasse.backends.triton.launch import types_for


def tiling(x: Spec, height: int, width: int, tile: int, stack: int = 1) -> tuple[int, dict[str, Any]]:
    """The number of programs and their arguments, for `x` as slabs of `height` rows of `width` values.

    Each row of a tile stands for a `stack` of rows in one slab, whose shared neighbours a thread then loads once.
    """
    rows = x.size // (width * height) * ceil_div(height, stack)
    # As wide as 128 values, unless a narrower tile leaves fewer lanes idle.
    columns = min((128, 64, 32), key=lambda n: max(round_up(width, n) / width, 1.1))
    columns = columns if width > 32 else power_of_two(width)
    columns = max(columns, min(tile // power_of_two(rows), power_of_two(width)))
    arguments = {"rows": rows, "height": height, "width": width, "ROWS": tile // columns, "COLUMNS": columns}
    return ceil_div(rows, tile // columns) * ceil_div(width, columns), arguments | types_for(x)


@triton.jit
def locate(
    rows: Block, height: Block, width: Block,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr, STACK: tl.constexpr = 1,
) -> Block:  # fmt: skip
    """This program's rows, counted through all the slabs, and its *place*, which `neighbour` takes."""
    program, across = tl.program_id(0).to(INDEX), tl.cdiv(width, COLUMNS)
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    stacks = tl.cdiv(height, STACK)
    above = row % stacks * STACK
    offset = (row if STACK == 1 else row // stacks * height + above) * width + column
    above = tl.where(row < rows, above, -2 * height - 2 * STACK)  # Rows past the last have no neighbours at all.
    return row, (offset, above, height - above, column, tl.cast(width, INDEX))


@triton.jit
def neighbour(place: Block, down: Block, along: Block) -> Block:
    """The offsets of the values `down` rows and `along` columns away, and whether they are in the same slab."""
    offset, above, below, column, width = place
    return offset + (width * down + along), ((above >= -down) & (below > down)) & (
        (column >= -along) & (column < width - along)
    )
