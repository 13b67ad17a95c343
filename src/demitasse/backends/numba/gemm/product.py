"""A batched product on the matrix kernel, and what products share: panels, dot products and the division of work."""

import functools
import math
from typing import NamedTuple

import torch

from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.numba.gemm import int16
from demitasse.backends.numba.gemm.tile import ROWS, WEIGHT_ROWS, Tile, products, spaced
from demitasse.backends.numba.runtime.launch import Scratch, piece_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, four_columns, halved, lanes, load, prefetch, single, store, zeros
from demitasse.backends.numba.simd.vector import Vec, fma, four_sums
from demitasse.backends.spec import working_type

_STRIP_BYTES = 1 << 18  # Half of a small second-level cache.


@inline
def dots(
    a: Ptr, three: tuple[int, ...], b: Ptr, four: tuple[int, ...], depth: int, ahead: Ptr, fetches: bool
) -> tuple[Vec, ...]:
    """The dot products of three rows of `a` with four of `b`, which are read in whole vectors of one register.

    If it `fetches`, a row at `ahead` is brought into the cache meanwhile.
    """
    c00 = c01 = c02 = c03 = c10 = c11 = c12 = c13 = c20 = c21 = c22 = c23 = zeros(a)
    for k in range(0, depth, lanes(a)):
        if fetches:
            prefetch(ahead, k)
        a0, a1, a2 = a[three[0] + k], a[three[1] + k], a[three[2] + k]
        v = b[four[0] + k]
        c00, c10, c20 = fma(a0, v, c00), fma(a1, v, c10), fma(a2, v, c20)
        v = b[four[1] + k]
        c01, c11, c21 = fma(a0, v, c01), fma(a1, v, c11), fma(a2, v, c21)
        v = b[four[2] + k]
        c02, c12, c22 = fma(a0, v, c02), fma(a1, v, c12), fma(a2, v, c22)
        v = b[four[3] + k]
        c03, c13, c23 = fma(a0, v, c03), fma(a1, v, c13), fma(a2, v, c23)
    return four_sums(c00, c01, c02, c03), four_sums(c10, c11, c12, c13), four_sums(c20, c21, c22, c23)


@inline
def pack(source: Ptr, pitch: int, depth: int, width: int, end: int, panels: Ptr) -> None:
    """Copy `depth` rows of `width` values into panels. `end` values may be read."""
    for k in range(depth):
        for j in range(0, width, lanes(panels)):
            prefetch(source, (k + 2) * pitch + j)
            panels[j * depth + k * lanes(panels)] = load(source, k * pitch + j, end)


@inline
def transpose(source: Ptr, pitch: int, rows: int, columns: int, out: Ptr, out_pitch: int) -> None:
    """Write the columns of `source` as rows of `out`, each filled up to a multiple of half a vector."""
    narrow = halved(out)
    for r in range(0, rows, lanes(narrow)):
        for j in range(0, columns - 3, 4):
            a, b, c, d = four_columns(halved(source) + (r * pitch + j), pitch, rows - r)
            i = j * out_pitch + r
            narrow[i], narrow[i + out_pitch], narrow[i + 2 * out_pitch], narrow[i + 3 * out_pitch] = a, b, c, d
    for j in range(columns - columns % 4, columns):
        for r in range(rows):
            single(out)[j * out_pitch + r] = single(source)[r * pitch + j]


@functools.lru_cache(4096)
def share_out(bands: int, parts: int, most: int, workers: int, preparation: float) -> tuple[int, int]:
    """Into how many blocks of at `most` bands to cut the rows, and among how many threads to share each one's columns.

    The columns are in `parts`, and making a block's rows ready takes as long as `preparation` of those.
    """

    def time(blocks: int, shares: int) -> float:
        # Each share prepares its block again, and each block reads the weights again.
        rows, own = ceil_div(bands, blocks) * ROWS, ceil_div(parts, shares)
        return ceil_div(blocks * shares, workers) * (rows * (own + preparation) + WEIGHT_ROWS * own)

    least = ceil_div(bands, most)
    choices = [
        (min(round_up(least, workers // math.gcd(workers, shares)), bands), shares)
        for shares in range(1, min(parts, workers) + 1)
    ]
    return min(choices, key=lambda choice: time(*choice))


class Product(NamedTuple):
    """`(m, k) @ (k, n)` for each of a batch. An item is a band of rows, in a strip of columns, of one result."""

    batch: int
    m: int
    n: int
    k: int
    a_pitch: int
    b_pitch: int
    strip: int
    strips: int
    band: int
    bands: int
    panel_rows: int
    panels: Ptr
    a_rows: Ptr
    lengths: Ptr  # Of those rows, in int16.


def product(
    batch: int,
    m: int,
    n: int,
    k: int,
    a_pitch: int,
    b_pitch: int,
    dtype: torch.dtype,
    lanes: int,
    in_int16: bool = False,
) -> Product:
    """In int16, `b_pitch` must be of whole vectors."""
    dtype = working_type(dtype)
    strips = ceil_div(n, min(max(_STRIP_BYTES // dtype.itemsize // k, 4 * lanes), 1024))
    strip = round_up(ceil_div(n, strips), lanes)
    strips = ceil_div(n, strip)
    band = round_up(ceil_div(m, piece_count(batch * strips, batch * m * n * max(k // 8, 1))), ROWS)
    factor, rows = (torch.int32, int16.panel_rows(k)) if in_int16 else (dtype, k)
    scratch = Scratch(factor, strip * rows), Scratch(factor, ROWS * a_pitch + lanes), Scratch(dtype, ROWS)
    return Product(batch, m, n, k, a_pitch, b_pitch, strip, strips, band, ceil_div(m, band), rows, *scratch)


@inline
def _pack_floats(panels: Ptr, b: Ptr, width: int, end: int, p: Product) -> None:
    pack(b, p.b_pitch, p.k, width, end, panels)


@inline
def _pack_pairs(panels: Ptr, b: Ptr, width: int, end: int, p: Product) -> None:
    for j in range(0, width, lanes(b)):
        int16.round_panel(b + j, p.b_pitch, p.k, panels + j * p.panel_rows)


@inline
def _copy_floats(rows: Ptr, a: Ptr, count: int, end: int, p: Product) -> None:
    for i in range(0, count * p.a_pitch, lanes(a)):
        prefetch(a, 2 * ROWS * p.a_pitch + i)
        rows[i] = load(a, i, end)


@inline
def _copy_pairs(rows: Ptr, a: Ptr, count: int, end: int, p: Product) -> None:
    lengths, runs, pitch = single(p.lengths), int16.Runs(p.k, 1, 0, 1, 0), p.a_pitch
    for i in range(0, count * pitch, lanes(a)):
        prefetch(a, 2 * ROWS * pitch + i)
    for r in range(count):
        lengths[r] = int16.length_of(a + r * pitch, runs, end - r * pitch)
    for r in range(count):
        int16.round_row(a + r * pitch, runs, end - r * pitch, lengths[r], rows + r * pitch)


@inline
def _tile_of_floats(panel: Ptr, p: Product) -> Tile:
    return products(p.a_rows, spaced(p.a_pitch), 1, panel, p.k)


@inline
def _tile_of_pairs(panel: Ptr, p: Product) -> Tile:
    sums = int16.sums_of(p.a_rows, spaced(p.a_pitch), panel, p.k)
    return int16.scaled_tile(sums, p.lengths, panel, zeros(p.lengths))


_pack_strip = int16.by_factor_type(_pack_floats, _pack_pairs)
_copy_rows = int16.by_factor_type(_copy_floats, _copy_pairs)
_tile = int16.by_factor_type(_tile_of_floats, _tile_of_pairs)


@inline
def _band(c: Ptr, rows: int, width: int, p: Product) -> None:
    """Multiply the copied rows of A with the panels. `rows` of C, from this one on, are this item's."""
    step = lanes(c)
    whole = width // step * step
    # A last, partial panel goes first: what it spills into the next rows, the others then overwrite.
    for turn in range(-step if whole < width else 0, whole, step):
        j = whole if turn < 0 else turn
        for r in range(ROWS):
            prefetch(c, r * p.n + j + 2 * step)
        sums = _tile(p.panels + j * p.panel_rows, p)
        for r in range(ROWS):
            if r < rows and turn >= 0:
                c[r * p.n + j] = sums[r]
            elif r < rows:
                store(c, r * p.n + j, sums[r], rows * p.n if p.strips == 1 else r * p.n + width)


@inline
def multiply(first: int, last: int, a: Ptr, b: Ptr, c: Ptr, p: Product) -> None:
    pitch = p.a_pitch
    for i in range(0, ROWS * pitch, lanes(a)):  # Rows past the last are multiplied too, and stale bits could be slow.
        p.a_rows[i] = zeros(p.a_rows)
    for item in range(first, last):
        part, band = divmod(item, p.bands)
        matrix, strip = divmod(part, p.strips)
        left, top = strip * p.strip, band * p.band
        width, bottom = min(p.strip, p.n - left), min(top + p.band, p.m)
        if band == 0 or item == first:
            start = matrix * p.k * p.b_pitch + left
            _pack_strip(p.panels, b + start, width, p.batch * p.k * p.b_pitch - start, p)
        own_a, own_c = a + matrix * p.m * pitch, c + matrix * p.m * p.n
        for row in range(top, bottom, ROWS):
            _copy_rows(p.a_rows, own_a + row * pitch, min(ROWS, p.m - row), (p.m - row) * pitch, p)
            _band(own_c + (row * p.n + left), bottom - row, width, p)
