"""3×3 convolution of channels-last float32, by Winograd's F(m×m, 3×3).

A *tile* is m×m results, and a *band* has a tile for each row of the matrix kernel. A thread transforms a block of
bands. Then, for each group of output channels, it multiplies the `(m + 2)²` matrices of tiles by input channels, one
for each *point*, with the transformed filters, and transforms the products back. Channels go in groups of 64, so that
the scratch has constant pitches.
"""

from typing import NamedTuple

from demitasse.backends.numba.conv import pixels
from demitasse.backends.numba.conv.pixels import LINE, UNPOOLED, Pixels, Place
from demitasse.backends.numba.conv.transforms import collect, expand, spread
from demitasse.backends.numba.gemm import tile
from demitasse.backends.numba.gemm.tile import ROWS
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, halved, lanes, prefetch, zeros
from demitasse.backends.numba.simd.vector import keep_rolled

GROUP = 64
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
    g: Ptr
    expanded: Ptr  # (m + 2, panels, depth, lanes): the weights of one row of points
    column: Ptr  # (m + 2, GROUP): pixels that cannot be read in place
    halfway: Ptr  # (m + 2, ROW): a tile, transformed along one axis
    sums: Ptr  # (m, ROW)
    factors: Ptr  # (input groups, bands, 8, 8, ROWS, GROUP)
    products: Ptr  # (bands, 8, 8, ROWS, GROUP)


@inline
def _place(index: int, problem: Problem) -> Place:
    strip, column = divmod(index, problem.across)
    sample, row = divmod(strip, problem.down)
    return sample, row * problem.m, column * problem.m


@inline
def _slot(index: int) -> int:
    """Where a block's tile is in `factors` and `products`."""
    return index // ROWS * BAND + index % ROWS * GROUP


@inline
def _transform(
    x: Ptr, twin: Ptr, mask: Ptr, count: int, place: Place, follows: bool, out: Ptr, problem: Problem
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
        spread(problem.m, halfway + i * ROW, GROUP, out + i * 8 * _POINT, _POINT, count)


@inline
def _accumulate(a: Ptr, panel: Ptr, depth: int, out: Ptr, is_first: bool) -> None:
    sums = tile.products(a, tile.spaced(GROUP), 1, panel, depth)
    if is_first:
        for r in range(ROWS):
            out[r * GROUP] = sums[r]
    else:
        for r in range(ROWS):
            out[r * GROUP] += sums[r]


@inline
def _fetch(p: Ptr, count: int) -> None:
    for i in range(0, count, 2 * LINE):
        keep_rolled()
        prefetch(halved(p), i)
        prefetch(halved(p), i + LINE)


@inline
def _multiply(u: Ptr, bands: int, width: int, x: Ptr, twin: Ptr, coming: int, problem: Problem) -> None:
    """The products for `width` output channels, whose weights are at `u`.

    Meanwhile the next block's pixels are fetched: `coming` values of each row of `x` and `twin`.
    """
    side, inputs, step = problem.m + 2, problem.source.channels, lanes(u)
    size, panels = problem.depth * problem.width, (width + step - 1) // step  # Of one point's weights.
    stride, share = 9 * size if problem.expands else side * size, ROWS * GROUP // panels
    # Each call of the matrix kernel fetches its share of the weights and factors that come next.
    weight_share = (stride + side * panels * bands - 1) // (side * panels * bands)
    pixel_share = coming // ((inputs + GROUP - 1) // GROUP * side * panels * bands)
    shift = int(problem.source.pooling != UNPOOLED)
    for row in range(side):
        pixel = (row >> shift) * problem.source.width * problem.source.pitch + (row & shift) * coming
        own = u if problem.expands else u + row * ((inputs + GROUP - 1) // GROUP) * stride
        for start in range(0, inputs, GROUP):
            depth, is_last = min(GROUP, inputs - start), start + GROUP >= inputs
            weights, ahead = own, own + size
            if problem.expands:
                expand(problem.m, problem.g, row, own, problem.expanded, size + LINE, problem.depth * panels)
                weights, ahead = problem.expanded, u if is_last else own + stride
            factors = problem.factors + (start // GROUP * bands * BAND + row * 8 * _POINT)
            following = problem.factors + (row + 1) * 8 * _POINT if is_last else factors + bands * BAND
            for column in range(side):
                a, out = factors + column * _POINT, problem.products + (row * 8 + column) * _POINT
                a_ahead = a + _POINT if column + 1 < side else following
                for j in range(panels):
                    panel = weights + (column * (size + LINE * problem.expands) + j * problem.depth * step)
                    for band in range(bands):
                        _fetch(ahead, weight_share)
                        _fetch(a_ahead + (band * BAND + j * share), share)
                        _fetch(x + pixel, pixel_share)
                        _fetch(twin + pixel, pixel_share * problem.source.twinned)
                        _accumulate(a + band * BAND, panel, depth, out + (band * BAND + j * step), start == 0)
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
    for c in range(0, problem.source.channels, GROUP):
        factors, depth = halved(problem.factors) + c // GROUP * bands * BAND, min(GROUP, problem.source.channels - c)
        for i in range(count):
            place = _place(start + i, problem)
            _transform(x + c, twin + c, mask + c, depth, place, i > 0 and place[2] > 0, factors + _slot(i), problem)
        for i in range(count, bands * ROWS):  # These are multiplied too, and stale bits could be slow.
            for point in range(64):
                for k in range(0, depth, lanes(x)):
                    keep_rolled()
                    factors[_slot(i) + point * _POINT + k] = zeros(factors)


@inline
def convolve(first: int, last: int, x: Ptr, twin: Ptr, u: Ptr, bias: Ptr, y: Ptr, mask: Ptr, problem: Problem) -> None:
    all_bands, groups = (problem.tiles + ROWS - 1) // ROWS, (problem.target.channels + GROUP - 1) // GROUP
    filters = (problem.source.channels + GROUP - 1) // GROUP * problem.depth * problem.width
    size = filters * (9 if problem.expands else (problem.m + 2) ** 2)  # Of a group's weights.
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
            _multiply(u + group * size, bands, width, x + pixel, twin + pixel, run * (group == own.stop - 1), problem)
            for i in range(count):
                products, place = halved(problem.products) + _slot(i), _place(start + i, problem)
                _finish(products, halved(bias) + c, width, halved(y) + c, halved(mask) + c, place, problem)
