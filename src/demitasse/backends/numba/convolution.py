"""3×3 convolution of channels-last float32, by Winograd's F(m×m, 3×3). The input's gradient is the same kernel.

A *tile* is m×m results. A thread transforms a block of tiles. Then, for each group of output channels, it multiplies
the `(m + 2)²` matrices of tiles by input channels with the packed filters, and transforms the products back.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.filters import Filters, Fused
from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.layout import Spec
from demitasse.backends.numba import pixels
from demitasse.backends.numba.launch import Launch, Run, Scratch, lane_count, worker_count
from demitasse.backends.numba.matrix import ROWS, tile
from demitasse.backends.numba.memory import Ptr, halved, lanes, prefetch, zeros
from demitasse.backends.numba.pixels import LINE, UNPOOLED, Pixels
from demitasse.backends.numba.vector import inline
from demitasse.backends.numba.winograd import collect, filter_transform, spread

_LANES = lane_count(torch.float32, 2)
_DEPTH = (
    128  # Input channels in one running sum: the error grows with them, and a panel must stay in the nearest cache.
)
_WEIGHT_ROWS = 12  # Reading the weights takes as long as multiplying this many tiles with them.


class Job(NamedTuple):
    source: Pixels
    target: Pixels
    top: int  # The padding.
    left: int
    m: int
    down: int  # Tiles of a sample.
    across: int
    tiles: int
    blocks: int
    group: int  # Output channels that are transformed back together.
    shares: int  # Threads that share the groups of one block.
    pitch: int  # Of the input channels in `columns` and `factors`.
    factor_pitch: int  # From one of the matrices to the next.
    product_pitch: int
    column: Ptr  # (m + 2, pitch): pixels that cannot be read in place
    columns: Ptr  # (m + 2, m + 2, pitch): a tile, transformed downwards
    factors: Ptr  # (m + 2, m + 2, tiles, pitch)
    products: Ptr  # (m + 2, m + 2, tiles, group)
    halfway: Ptr  # (m, m + 2, group)
    sums: Ptr  # (m, m, group)


@inline
def _place(index: int, job: Job) -> tuple[int, int, int]:
    """A tile's sample, top row and left column."""
    strip, column = divmod(index, job.across)
    sample, row = divmod(strip, job.down)
    return sample, row * job.m, column * job.m


@inline
def _transform(x: Ptr, twin: Ptr, gates: Ptr, index: int, slot: int, job: Job) -> None:
    source, side, pitch, count = job.source, job.m + 2, job.pitch, job.source.channels
    columns, column = halved(job.columns), halved(job.column)
    sample, top, left = _place(index, job)
    shared = 2 if slot and left else 0  # The last tile's last columns are this one's first.
    top, left = top - job.top, left - job.left
    is_plain = not (source.gated or source.twinned or count % lanes(x)) and 0 <= top <= source.height - side
    for i in range(side if shared else 0):
        row = columns + i * side * pitch
        for c in range(0, 2 * pitch, lanes(x)):
            row[c] = row[job.m * pitch + c]
    for j in range(shared, side):
        pixels.fetch(x, twin, gates, source, sample, top, side, left + j + 2)
        if is_plain and 0 <= left + j < source.width:
            start, step = x + ((sample * source.height + top) * source.width + left + j) * count, source.width * count
        else:
            start, step = column, pitch
            for i in range(side):
                pixels.read(x, twin, gates, source, sample, top + i, left + j, column + i * pitch)
        spread(job.m, start, step, columns + j * pitch, side * pitch, count)
    for i in range(side):
        out = halved(job.factors) + (i * side * job.factor_pitch + slot * pitch)
        spread(job.m, columns + i * side * pitch, pitch, out, job.factor_pitch, count)


@inline
def _multiply(u: Ptr, count: int, width: int, job: Job) -> None:
    """`u` is `(panels, (m + 2)², input channels, lanes)`, of which `width` output channels are taken."""
    points, k, pitch, step = (job.m + 2) ** 2, job.source.channels, job.pitch, lanes(u)
    rows = 0, pitch, 2 * pitch, 3 * pitch, 4 * pitch, 5 * pitch
    bands, panels = (count + ROWS - 1) // ROWS, (width + step - 1) // step
    # Each call of the matrix kernel fetches its share of the next panel, and of the next matrix.
    calls = panels * ((k + _DEPTH - 1) // _DEPTH)
    u_share, v_share = (min(k, _DEPTH) + bands - 1) // bands * step, (ROWS * pitch // step + calls - 1) // calls * step
    for point in range(points):
        factors, products = job.factors + point * job.factor_pitch, job.products + point * job.product_pitch
        v_ahead = factors + job.factor_pitch
        for start in range(0, k, _DEPTH):
            depth, at = min(_DEPTH, k - start), (point * k + start) * step
            for j in range(panels):
                panel = u + (j * points * k * step + at)
                u_ahead = panel + points * k * step if j + 1 < panels else u + (at + depth * step)
                for band in range(bands):
                    for i in range(0, u_share, step):
                        prefetch(u_ahead, i)
                    for i in range(0, v_share, step):
                        prefetch(v_ahead, i)
                    u_ahead, v_ahead = u_ahead + u_share, v_ahead + v_share
                    sums = tile(factors + (band * ROWS * pitch + start), rows, 1, panel, depth)
                    out = products + (band * ROWS * job.group + j * step)
                    for r in range(ROWS):
                        out[r * job.group] = sums[r] + out[r * job.group] if start else sums[r]


@inline
def _finish(bias: Ptr, y: Ptr, gates: Ptr, index: int, slot: int, first: int, width: int, job: Job) -> None:
    """Write `width` channels of a tile, from the channel `first`."""
    target, m, side, group = job.target, job.m, job.m + 2, job.group
    products, halfway, sums = halved(job.products) + slot * group, halved(job.halfway), halved(job.sums)
    for j in range(side):
        collect(m, products + j * job.product_pitch, side * job.product_pitch, halfway + j * group, side * group, width)
    for i in range(m):
        collect(m, halfway + i * side * group, group, sums + i * m * group, group, width)
    sample, top, left = _place(index, job)
    shift = int(target.pooling != UNPOOLED)
    top, left = top >> shift, left >> shift
    for i in range(min(m >> shift, target.height - top)):
        for j in range(min(m >> shift, target.width - left)):
            pixel = (sample * target.height + top + i) * target.width + left + j
            own, own_gates = y + (pixel * target.channels + first), gates + (pixel * target.gate_pitch + first)
            for c in range(0, width, LINE):
                prefetch(own, (m >> shift) * target.channels + c)
            window = sums + ((i * m + j) * group << shift)
            pixels.write(window, group, m * group, bias + first, width, own, own_gates, target)


@inline
def _convolve(first: int, last: int, x: Ptr, twin: Ptr, u: Ptr, bias: Ptr, y: Ptr, gates: Ptr, job: Job) -> None:
    points, outputs = (job.m + 2) ** 2, job.target.channels
    bands, groups = (job.tiles + ROWS - 1) // ROWS, (outputs + job.group - 1) // job.group
    for item in range(first, last):
        block, share = divmod(item, job.shares)
        start, end = block * bands // job.blocks * ROWS, (block + 1) * bands // job.blocks * ROWS
        count = min(end, job.tiles) - start
        if share == 0 or item == first:
            for slot in range(count):
                _transform(halved(x), halved(twin), halved(gates), start + slot, slot, job)
            for point in range(points):  # Rows past the last tile are multiplied too, and stale bits could be slow.
                for i in range(count * job.pitch, (end - start) * job.pitch, lanes(u)):
                    job.factors[point * job.factor_pitch + i] = zeros(u)
        for group in range(share * groups // job.shares, (share + 1) * groups // job.shares):
            channel = group * job.group
            width = min(job.group, outputs - channel)
            _multiply(u + channel * points * job.source.channels, count, width, job)
            for slot in range(count):
                _finish(halved(bias), halved(y), halved(gates), start + slot, slot, channel, width, job)


def _packed(filters: Filters, m: int, backward: bool) -> tuple[Tensor, Tensor]:
    """The transformed weights, as `(panels, (m + 2)², inputs, lanes)`, and the bias."""
    if (m, backward) not in filters.packed:
        weight, bias = filters.weight.flatten(2), filters.bias
        transform = filter_transform(m)
        if backward:
            weight, bias = weight.transpose(0, 1), bias.new_zeros(weight.shape[1])
            transform = transform.flip(1) * (0.25 if filters.fused.pooling == "average" else 1)
        spare = -len(bias) % _LANES
        taps = F.pad(weight, (0, 0, 0, 0, 0, spare)) if spare else weight
        taps = taps.unflatten(0, (-1, _LANES)).permute(0, 3, 2, 1).flatten(2)
        u = torch.from_numpy(pool.aligned_bytes(4 * len(transform) * taps[:, 0].numel())).view(torch.float32)
        torch.bmm(transform.expand(len(taps), -1, -1), taps, out=u.view(len(taps), len(transform), -1))
        filters.packed[m, backward] = u, F.pad(bias, (0, spare))
    return filters.packed[m, backward]


def _odd_lines(size: int) -> int:
    """A pitch at which rows do not fall into the same sets of the cache."""
    return (ceil_div(size, LINE) | 1) * LINE


def _share_out(bands: int, groups: int, most: int, workers: int) -> tuple[int, int]:
    """Into how many blocks to cut the bands, and among how many threads to share each block's groups."""

    def time(blocks: int, shares: int) -> float:
        # Each share transforms its block again, and each block reads the weights again.
        rows, own = ceil_div(bands, blocks) * ROWS, ceil_div(groups, shares)
        return ceil_div(blocks * shares, workers) * (rows * (own + 0.25) + _WEIGHT_ROWS * own)

    least = ceil_div(bands, most)
    choices = [
        (min(round_up(least, workers // math.gcd(workers, shares)), bands), shares)
        for shares in range(1, min(groups, workers) + 1)
    ]
    return min(choices, key=lambda choice: time(*choice))


def _launch(batch: int, source: Pixels, target: Pixels, padding: tuple[int, int]) -> tuple[Launch, int]:
    """The kernel, and the `m` that it needs its filters packed for."""
    shift = int(target.pooling != UNPOOLED)
    height, width, inputs, outputs = target.height << shift, target.width << shift, source.channels, target.channels

    def products(m: int) -> int:
        return (m + 2) ** 2 * (round_up(batch * ceil_div(height, m) * ceil_div(width, m), ROWS) + _WEIGHT_ROWS)

    m = min(4, 6, key=products)  # By the shape alone, so that the result does not depend on the number of threads.
    side, down, across = m + 2, ceil_div(height, m), ceil_div(width, m)
    tiles, group = batch * down * across, min(round_up(outputs, _LANES), 128 if inputs <= 256 else 64)
    bands, cost = ceil_div(tiles, ROWS), products(m) * inputs * max(outputs // 8, 4)
    # Large weights come from far away, and need more tiles to pay for the trip.
    most = 4 if inputs * outputs <= 128**2 else 8 if inputs * outputs <= 256**2 else 12
    blocks, shares = _share_out(bands, ceil_div(outputs, group), most, worker_count(cost))
    slots, pitch = ceil_div(bands, blocks) * ROWS, round_up(inputs + (inputs % 128 == 0), _LANES)
    pitches = _odd_lines(slots * pitch), _odd_lines(slots * group)
    sizes = side * pitch, side**2 * pitch, *(side**2 * p for p in pitches), m * side * group, m * m * group
    scratch = [Scratch(torch.float32, size) for size in sizes]
    job = Job(source, target, *padding, m, down, across, tiles, blocks, group, shares, pitch, *pitches, *scratch)
    return Launch(_convolve, *[torch.float32] * 5, torch.int8, job, items=blocks * shares, cost=cost, lanes=_LANES), m


def gates(y: Spec) -> Spec:
    """The gates of a result, with spare channels."""
    return Spec((y.shape[0], round_up(y.channels, _LANES), *y.shape[2:]), torch.int8, True)


def _sides(x: Spec, y: Spec, fused: Fused, gated: bool) -> tuple[Pixels, Pixels]:
    pooling = (None, "max", "average").index(fused.pooling)
    plain = Pixels(x.shape[2], x.shape[3], x.channels, UNPOOLED, 0, 0)
    return plain, Pixels(y.shape[2], y.shape[3], y.channels, pooling, int(gated), gates(y).channels, int(fused.relu))


def forward(x: Spec, y: Spec, fused: Fused, gated: bool) -> Run:
    launch, m = _launch(x.shape[0], *_sides(x, y, fused, gated), fused.padding)
    return lambda filters, x, y, gates: launch.run(x, x, *_packed(filters, m, False), y, gates)


def backward(x: Spec, y: Spec, fused: Fused, twinned: bool) -> Run:
    """With `twinned`, the result's gradient is `dy + twin`."""
    target, source = _sides(x, y, fused, bool(fused.relu or fused.pooling))
    top, left = fused.padding
    launch, m = _launch(x.shape[0], source._replace(twinned=int(twinned)), target, (2 - top, 2 - left))
    return lambda filters, gates, dy, twin, dx: launch.run(dy, twin, *_packed(filters, m, True), dx, gates)
