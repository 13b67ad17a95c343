"""G = c X Xᵀ for X of shape (M, N, K), and dX = s (dG + dGᵀ) X.

The forward computes the columns of G, a panel at a time, down to the diagonal, and mirrors them. Long sums are cut
into parts, which threads share and which are added up in float64.
"""

from typing import NamedTuple

from demitasse.backends.geometry import ceil_div, matrices, round_up
from demitasse.backends.numba.gemm import tile
from demitasse.backends.numba.gemm.product import Product, dots, multiply, pack, product, transpose
from demitasse.backends.numba.gemm.tile import ROWS, each_row
from demitasse.backends.numba.runtime.launch import Launch, Scratch, piece_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, halved, lanes, load, prefetch, quad, single, store, zeros
from demitasse.backends.numba.simd.vector import widen
from demitasse.backends.plan import Buffer, Plan

_DEPTH = 192  # Positions in a block: two panels of it fit in the first-level cache.
_DOT_ROWS = 96
_PART = 16384  # Positions that are summed in the working type, block by block.


class Shape(NamedTuple):
    channels_last: bool
    by_dots: bool
    total: int
    n: int
    k: int
    depth: int
    part: int
    parts: int
    shares: int  # Threads that share the panels of one part.
    size: int  # Of the sums of one part.
    scale: float


@inline
def _column(j: int, width: int) -> int:
    """Where the sums of the panel that starts at column `j` are: each earlier one has a row for each column so far."""
    return j * (j + width) // 2


@inline
def _fetch(x: Ptr, start: int, first: int, last: int, shape: Shape) -> None:
    """Prefetch some of the N equal runs of the block that starts at position `start`, if the part goes on."""
    for run in range(first, min(last, shape.n) if start % shape.part and start < shape.k else 0):
        i = start * shape.n + run * shape.depth if shape.channels_last else start + run * shape.k
        for offset in range(0, shape.depth, lanes(x)):
            prefetch(x, i + offset)


@each_row
def _in_panels(row: int, first: int, width: int, depth: int) -> int:
    """Where row `first + row` of X starts among its panels."""
    return ((first + row) & -width) * depth + ((first + row) & (width - 1))


@inline
def _add_panel(x: Ptr, ahead: int, panels: Ptr, depth: int, j: int, sums: Ptr, fresh: bool, shape: Shape) -> None:
    """Add one block's products to the sums of a panel."""
    width = lanes(sums)
    rows = min(j + width, shape.n)
    tiles = (rows + ROWS - 1) // ROWS
    for t in range(tiles):
        _fetch(x, ahead, j + t * width // tiles, j + (t + 1) * width // tiles, shape)
        i = t * ROWS
        products = tile.products(panels, _in_panels(i, width, depth), width, panels + j * depth, depth)
        for r in range(ROWS):
            if i + r < rows:
                sums[(i + r) * width] = products[r] if fresh else products[r] + sums[(i + r) * width]


@inline
def _add_dots(x: Ptr, start: int, depth: int, rows: Ptr, sums: Ptr, fresh: bool, shape: Shape) -> None:
    """Add one block's products to all the sums. With few rows, dot products waste less at the diagonal."""
    width, pitch = lanes(x), shape.depth + lanes(x)
    if shape.channels_last:
        transpose(x + start * shape.n, shape.n, depth, shape.n, rows, pitch)
    for r in range(shape.n):
        if shape.channels_last:
            rows[r * pitch + depth] = zeros(rows)
        else:
            for k in range(0, depth, width):
                rows[r * pitch + k] = load(x + (r * shape.k + start), k, depth)
    fetched = 0
    for j in range(0, shape.n, 4):
        for i in range(0, min(j + 4, shape.n), 3):
            _fetch(x, start + depth, fetched, fetched + 1, shape)
            fetched += 1
            a, b = halved(rows) + i * pitch, halved(rows) + j * pitch
            products = dots(a, (0, pitch, 2 * pitch), b, (0, pitch, 2 * pitch, 3 * pitch), depth, a, False)
            out = quad(sums) + (_column(j & -width, width) + j % width)
            for r in range(3):
                if i + r < j + 4:
                    out[(i + r) * width] = products[r] if fresh else products[r] + out[(i + r) * width]


@inline
def _finish_panel(sums: Ptr, j: int, y: Ptr, shape: Shape) -> None:
    """Add up a panel's parts, and write it and its mirror image."""
    width, n = lanes(sums), shape.n
    for r in range(min(j + width, n)):
        total = widen(sums[r * width])
        for part in range(1, shape.parts):
            total += widen(sums[part * shape.size + r * width])
        sums[r * width] = total * shape.scale
    if shape.by_dots:  # They leave out what is below the diagonal.
        square = single(sums) + j * width
        for r in range(min(width, n - j)):
            for c in range(r):
                square[r * width + c] = square[c * width + r]
    for r in range(min(j + width, n)):
        store(y + r * n, j, sums[r * width], n)
    transpose(sums, width, j, min(width, n - j), y + j * n, n)


@inline
def _forward(first: int, last: int, x: Ptr, y: Ptr, shared: Ptr, shape: Shape, panels: Ptr, own: Ptr) -> None:
    n, width = shape.n, lanes(x)
    for item in range(first, last):
        piece, share = divmod(item, shape.shares)
        matrix, part = divmod(piece, shape.parts)
        source, sums = x + matrix * n * shape.k, own if shape.parts == 1 else shared + piece * shape.size
        begin, end = part * shape.part, min((part + 1) * shape.part, shape.k)
        for start in range(begin, end, shape.depth):
            depth = min(shape.depth, end - start)
            if shape.by_dots:
                _add_dots(source, start, depth, panels, sums, start == begin, shape)
            elif shape.channels_last:
                pack(source + start * n, n, depth, n, shape.total - (matrix * shape.k + start) * n, panels)
            else:
                for j in range(0, n, width):
                    transpose(
                        source + (j * shape.k + start), shape.k, min(width, n - j), depth, panels + j * depth, width
                    )
            for j in range(0, n, width):
                turn = (n - 1 - j) // width % (2 * shape.shares)  # Back and forth, as panels grow longer.
                if min(turn, 2 * shape.shares - 1 - turn) != share:
                    continue
                at = 0 if shape.k <= shape.depth and not shape.by_dots else _column(j, width)
                if not shape.by_dots:
                    _add_panel(source, start + depth, panels, depth, j, sums + at, start == begin, shape)
                if start + depth == end and shape.parts == 1:
                    _finish_panel(sums + at, j, y + matrix * n * n, shape)


@inline
def _add_parts(first: int, last: int, x: Ptr, y: Ptr, sums: Ptr, shape: Shape) -> None:
    width = lanes(sums)
    for item in range(first, last):
        matrix, panel = divmod(item, (shape.n + width - 1) // width)
        start = matrix * shape.parts * shape.size + _column(panel * width, width)
        _finish_panel(sums + start, panel * width, y + matrix * shape.n * shape.n, shape)


@inline
def _symmetrise(first: int, last: int, x: Ptr, dg: Ptr, dx: Ptr, s: Ptr, n: int, pitch: int, scale: float) -> None:
    """S = s (dG + dGᵀ), in bands of rows."""
    width = lanes(s)
    for item in range(first, last):
        matrix, band = divmod(item, (n + width - 1) // width)
        top, rows = matrix * n + band * width, min(width, n - band * width)
        transpose(dg + (matrix * n * n + band * width), n, n, rows, s + top * pitch, pitch)
        for r in range(top, top + rows):
            for j in range(0, n, width):
                s[r * pitch + j] = (s[r * pitch + j] + load(dg + r * n, j, n)) * scale


@inline
def _contiguous_backward(first: int, last: int, x: Ptr, dg: Ptr, dx: Ptr, s: Ptr, p: Product) -> None:
    multiply(first, last, s, x, dx, p)


@inline
def _channels_last_backward(first: int, last: int, x: Ptr, dg: Ptr, dx: Ptr, s: Ptr, p: Product) -> None:
    multiply(first, last, x, s, dx, p)


def forward(plan: Plan, x: Buffer, y: Buffer, axis: int, scale: float, _: float) -> None:
    m, n, k, channels_last = matrices(x.spec, axis)
    lanes, cost = tile.columns(x.dtype), x.spec.size * max(n // 16, 1)
    by_dots = n <= (lanes // 2 if channels_last else _DOT_ROWS) and k >= 8 * lanes
    depth, padded = (1024 if n <= 24 else 512) if by_dots else _DEPTH, round_up(n, lanes)
    # The parts depend on the shape alone, so that the result does not depend on the number of threads.
    most = max(min(64 // m, k // max(4 * n, 512), cost // m // 32768), 1)
    parts = round_up(ceil_div(k, _PART), 1 << most.bit_length() - 1)
    part = round_up(ceil_div(k, parts), lanes) if k > depth else k
    parts, size = ceil_div(k, part), padded * (padded + lanes) // 2
    shares = 1 if by_dots else piece_count(m * parts, cost)
    shape = Shape(channels_last, by_dots, x.spec.size, n, k, depth, part, parts, shares, size, scale)
    own = 0 if parts > 1 else size if by_dots or k > depth else padded * lanes
    scratch = Scratch(y.dtype, (padded + ROWS + lanes) * (depth + lanes)), Scratch(y.dtype, own)
    types = x.dtype, y.dtype, y.dtype
    products = Launch(_forward, *types, shape, *scratch, items=m * parts * shares, cost=cost, lanes=lanes)
    if parts == 1:
        plan.add(products, x, y, y)
        return
    total = Launch(_add_parts, *types, shape, items=m * padded // lanes, cost=m * parts * size, lanes=lanes)
    sums = plan.temporary(m * parts * size, y.dtype)
    plan.add(products, x, y, sums)
    plan.add(total, x, y, sums)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, axis: int, _: float, scale: float, in_int16: bool = False
) -> None:
    m, n, k, channels_last = matrices(x.spec, axis)
    lanes, types = tile.columns(x.dtype), (x.dtype, dy.dtype, x.dtype, dy.dtype)
    pitch = round_up(n, lanes)
    factor = Launch(_symmetrise, *types, n, pitch, scale, items=m * pitch // lanes, cost=2 * m * n * n, lanes=lanes)
    if channels_last:
        body, p = _channels_last_backward, product(m, k, n, n, n, pitch, x.dtype, lanes, in_int16)
    else:
        body, p = _contiguous_backward, product(m, n, k, n, pitch, k, x.dtype, lanes)
    gradient = Launch(body, *types, p, items=m * p.strips * p.bands, cost=x.spec.size * max(n // 8, 1), lanes=lanes)
    s = plan.temporary(m * n * pitch, dy.dtype)
    plan.add(factor, x, dy, dx, s)
    plan.add(gradient, x, dy, dx, s)
