"""3×3 convolution of channels-last float32, by Winograd's F(m×m, 3×3).

A *tile* is m×m results, and a *band* has a tile for each row of the matrix kernel. A thread transforms a block of
bands. Then, for each group of output channels, it multiplies the `(m + 2)²` matrices of tiles by input channels, one
for each *point*, with the transformed filters, and transforms the products back. Channels go in groups of 64, so that
the scratch has constant pitches. In int16, each group of a tile's point is a row with a length of its own.
"""

from typing import NamedTuple

from demitasse.backends.numba.conv import pixels
from demitasse.backends.numba.conv.pixels import LINE, UNPOOLED, Pixels, Place
from demitasse.backends.numba.conv.transforms import collect, spread
from demitasse.backends.numba.conv.winograd_weights import GROUP, expand
from demitasse.backends.numba.gemm import int16, tile
from demitasse.backends.numba.gemm.int16 import by_factor_type
from demitasse.backends.numba.gemm.tile import ROWS
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pairs import holds_pairs
from demitasse.backends.numba.simd.pointer import Ptr, as_floats, as_type_of, halved, lanes, prefetch, single, zeros
from demitasse.backends.numba.simd.vector import keep_rolled

# Pitches, for m up to 6. Each has a spare line, so that its rows do not fall into the same sets of the cache.
ROW = 8 * GROUP + LINE  # Of a tile's pixels.
_POINT = ROWS * GROUP + LINE  # Of a band's matrices.
BAND = 64 * _POINT + LINE


class Problem(NamedTuple):
    source: Pixels
    target: Pixels
    top: int  # The padding.
    left: int
    m: int
    down: int  # Tiles of a sample.
    across: int
    tiles: int
    blocks: int
    shares: int  # Threads that share the output groups of one block.
    expands: int  # Whether the weights are transformed as they are needed.
    depth: int  # The packed weights' input channels in a group,
    width: int  # and their output channels.
    size: int  # Of one point's packed weights for a pair of groups.
    g: Ptr
    expanded: Ptr  # (m + 2, panels, depth, lanes): the weights of one row of points
    column: Ptr  # (m + 2, GROUP): pixels that cannot be read in place
    halfway: Ptr  # (m + 2, ROW): a tile, transformed along one axis
    sums: Ptr  # (m, ROW)
    factors: Ptr  # (input groups, bands, 8, 8, ROWS, GROUP); in int16, half as wide, with the lengths in the spare line
    products: Ptr  # (bands, 8, 8, ROWS, GROUP)


@inline
def _place(index: int, problem: Problem) -> Place:
    strip, column = divmod(index, problem.across)
    sample, row = divmod(strip, problem.down)
    return sample, row * problem.m, column * problem.m


@inline
def _width(p: Ptr) -> int:
    return GROUP // 2 if holds_pairs(p) else GROUP


@inline
def _pitches(p: Ptr) -> tuple[int, int, int]:
    """Those of the rows, the points and the bands of `factors` or `products`."""
    point = ROWS * _width(p) + LINE
    return _width(p), point, 64 * point + LINE


@inline
def _write_floats(out: Ptr, row: int, halfway: Ptr, count: int, problem: Problem) -> None:
    spread(problem.m, halved(halfway), GROUP, halved(out) + row * GROUP, _POINT, count)


@inline
def _write_pairs(out: Ptr, row: int, halfway: Ptr, count: int, problem: Problem) -> None:
    (width, point, _), values, runs = _pitches(out), problem.column, int16.Runs(count, 1, 0, 1, 0)
    lengths = single(as_floats(out)) + (ROWS * width + row)
    spread(problem.m, halved(halfway), GROUP, halved(values), GROUP, count)
    for j in range(problem.m + 2):  # All lengths first, as each is a long chain of instructions.
        keep_rolled()
        lengths[j * point] = int16.length_of(values + j * GROUP, runs, GROUP)
    for j in range(problem.m + 2):
        keep_rolled()
        int16.round_row(values + j * GROUP, runs, GROUP, lengths[j * point], out + (j * point + row * width))


_write_points = by_factor_type(_write_floats, _write_pairs)  # A row of a tile's points, as a row of their matrices.


@inline
def _transform(
    x: Ptr, twin: Ptr, mask: Ptr, count: int, place: Place, follows: bool, band: Ptr, row: int, problem: Problem
) -> None:
    """`count` channels of a tile. One that `follows` another shares its first two columns with it."""
    source, side = problem.source, problem.m + 2
    halfway, column = halved(problem.halfway), halved(problem.column)
    sample, top, left = place[0], place[1] - problem.top, place[2] - problem.left
    is_plain = not (source.masked or source.twinned or count % lanes(x)) and 0 <= top <= source.height - side
    for i in range(side if follows else 0):
        for c in range(0, 2 * GROUP, lanes(x)):
            halfway[i * ROW + c] = halfway[i * ROW + problem.m * GROUP + c]
    for j in range(2 if follows else 0, side):
        pixels.fetch(x, twin, mask, count, source, (sample, top, left + j + 2), side)
        if is_plain and 0 <= left + j < source.width:
            start, pitch = x + pixels.offset(source, sample, top, left + j), source.width * source.pitch
        else:
            start, pitch = column, GROUP
            for i in range(side):
                pixels.read(x, twin, mask, count, source, (sample, top + i, left + j), column + i * GROUP)
        spread(problem.m, start, pitch, halfway + j * GROUP, ROW, count)
    for i in range(side):
        _write_points(band + i * 8 * _pitches(band)[1], row, problem.halfway + i * ROW, count, problem)


@inline
def _accumulate_floats(a: Ptr, panel: Ptr, depth: int, out: Ptr, is_first: bool) -> None:
    sums = tile.products(a, tile.spaced(GROUP), 1, panel, depth)
    if is_first:
        for r in range(ROWS):
            out[r * GROUP] = sums[r]
    else:
        for r in range(ROWS):
            out[r * GROUP] += sums[r]


@inline
def _accumulate_pairs(a: Ptr, panel: Ptr, depth: int, out: Ptr, is_first: bool) -> None:
    sums, lengths = int16.sums_of(a, tile.spaced(_width(a)), panel, depth), as_floats(a) + ROWS * _width(a)
    if is_first:
        for r in range(ROWS):
            out[r * GROUP] = int16.scaled(sums[r], lengths + r, panel, zeros(out))
    else:
        for r in range(ROWS):
            out[r * GROUP] = int16.scaled(sums[r], lengths + r, panel, out[r * GROUP])


_accumulate = by_factor_type(_accumulate_floats, _accumulate_pairs)


@inline
def _fetch(p: Ptr, count: int) -> None:
    for i in range(0, count, 2 * LINE):
        keep_rolled()
        prefetch(halved(p), i)
        prefetch(halved(p), i + LINE)


@inline
def _multiply(u: Ptr, scales: Ptr, bands: int, width: int, x: Ptr, twin: Ptr, coming: int, problem: Problem) -> None:
    """The products for `width` output channels, whose weights are at `u`.

    Meanwhile the next block's pixels are fetched: `coming` values of each row of `x` and `twin`.
    """
    side, inputs, step, size = problem.m + 2, problem.source.channels, lanes(u), problem.size
    (pitch, point, band_pitch), panels = _pitches(problem.factors), (width + step - 1) // step
    stride = 9 * problem.depth * problem.width if problem.expands else side * size
    share, panel_size = ROWS * pitch // panels, size * step // problem.width
    # Each call of the matrix kernel fetches its share of the weights and factors that come next.
    weight_share = (stride + side * panels * bands - 1) // (side * panels * bands)
    pixel_share = coming // ((inputs + GROUP - 1) // GROUP * side * panels * bands)
    shift = int(problem.source.pooling != UNPOOLED)
    for row in range(side):
        pixel = (row >> shift) * problem.source.width * problem.source.pitch + (row & shift) * coming
        own = u if problem.expands else u + row * ((inputs + GROUP - 1) // GROUP) * stride
        for start in range(0, inputs, GROUP):
            depth, is_last = min(GROUP, inputs - start), start + GROUP >= inputs
            weights, ahead = as_type_of(own, problem.expanded), own + size
            if problem.expands:
                weights, ahead = problem.expanded, u if is_last else own + stride
                shape = panels, problem.depth, problem.width
                expand(weights, size + LINE, problem.m, problem.g, row, own, shape, scales, problem.sums)
                scales = scales + side * problem.width
            factors = problem.factors + (start // GROUP * bands * band_pitch + row * 8 * point)
            following = problem.factors + (row + 1) * 8 * point if is_last else factors + bands * band_pitch
            for column in range(side):
                a, out = factors + column * point, problem.products + (row * 8 + column) * _POINT
                a_ahead = a + point if column + 1 < side else following
                for j in range(panels):
                    panel = weights + (column * (size + LINE * problem.expands) + j * panel_size)
                    for band in range(bands):
                        _fetch(ahead, weight_share)
                        _fetch(a_ahead + (band * band_pitch + j * share), share)
                        _fetch(x + pixel, pixel_share)
                        _fetch(twin + pixel, pixel_share * problem.source.twinned)
                        _accumulate(a + band * band_pitch, panel, depth, out + (band * BAND + j * step), start == 0)
                        ahead, pixel = ahead + weight_share, pixel + pixel_share
            own = own + stride


@inline
def _finish(products: Ptr, bias: Ptr, count: int, y: Ptr, mask: Ptr, place: Place, problem: Problem) -> None:
    """Write `count` channels of a tile."""
    target, m = problem.target, problem.m
    halfway, sums = halved(problem.halfway), halved(problem.sums)
    for j in range(m + 2):
        collect(m, products + j * _POINT, 8 * _POINT, halfway + j * GROUP, ROW, count)
    for i in range(m):
        collect(m, halfway + i * ROW, GROUP, sums + i * ROW, GROUP, count)
    (sample, top, left), shift = place, int(target.pooling != UNPOOLED)
    for i in range(0, min(m, (target.height << shift) - top), 2):
        for j in range(0, min(m, (target.width << shift) - left), 2):
            window = sums + (i * ROW + j * GROUP)
            pixels.write(window, (ROW, GROUP), bias, count, y, mask, target, (sample, top + i, left + j), m)


@inline
def _transform_block(x: Ptr, twin: Ptr, mask: Ptr, start: int, count: int, bands: int, problem: Problem) -> None:
    band_pitch = _pitches(problem.factors)[2]
    for c in range(0, problem.source.channels, GROUP):
        factors, depth = problem.factors + c // GROUP * bands * band_pitch, min(GROUP, problem.source.channels - c)
        if count % ROWS:  # Rows past the last are multiplied too, and stale bits could be slow.
            for k in range((bands - 1) * band_pitch, bands * band_pitch, lanes(x)):
                keep_rolled()
                halved(factors)[k] = zeros(halved(factors))
        for i in range(count):
            place, band = _place(start + i, problem), factors + i // ROWS * band_pitch
            _transform(x + c, twin + c, mask + c, depth, place, i > 0 and place[2] > 0, band, i % ROWS, problem)


@inline
def convolve(first: int, last: int, x: Ptr, twin: Ptr, u: Ptr, bias: Ptr, y: Ptr, mask: Ptr, problem: Problem) -> None:
    all_bands, groups = (problem.tiles + ROWS - 1) // ROWS, (problem.target.channels + GROUP - 1) // GROUP
    input_groups, points = (problem.source.channels + GROUP - 1) // GROUP, (problem.m + 2) ** 2
    # Of a group's weights.
    size = input_groups * (9 * problem.depth * problem.width if problem.expands else points * problem.size)
    for item in range(first, last):
        block, share = divmod(item, problem.shares)
        band = block * all_bands // problem.blocks
        start, bands = band * ROWS, (block + 1) * all_bands // problem.blocks - band
        count = min(bands * ROWS, problem.tiles - start)
        if share == 0 or item == first:
            _transform_block(halved(x), halved(twin), halved(mask), start, count, bands, problem)
        (sample, top, left), shift = _place(start + count, problem), int(problem.source.pooling != UNPOOLED)
        pixel = pixels.offset(problem.source, sample, top - problem.top, left)
        run = bands * ROWS * problem.m * problem.source.pitch >> 2 * shift
        own = range(share * groups // problem.shares, (share + 1) * groups // problem.shares)
        for group in own:
            c = group * GROUP
            width = min(GROUP, problem.target.channels - c)
            own_scales, coming = u + (groups * size + c * input_groups * points), run * (group == own.stop - 1)
            _multiply(u + group * size, own_scales, bands, width, x + pixel, twin + pixel, coming, problem)
            for i in range(count):
                products, place = (
                    halved(problem.products) + (i // ROWS * BAND + i % ROWS * GROUP),
                    _place(start + i, problem),
                )
                _finish(products, halved(bias) + c, width, halved(y) + c, halved(mask) + c, place, problem)
