"""Convolution with any window of a padded input, as a product of its pixels with packed weights. Forward only."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.geometry import ceil_div
from demitasse.backends.layout import Spec
from demitasse.backends.numba.launch import Launch, Scratch, lane_count, remembered, worker_count
from demitasse.backends.numba.matrix import ROWS, WEIGHT_ROWS, add_tile, share_out
from demitasse.backends.numba.memory import Ptr, lanes, peek, poke, prefetch
from demitasse.backends.numba.sliding import Axis, Ending, axes, finish
from demitasse.backends.numba.vector import Vec, inline, keep_rolled
from demitasse.backends.windows import Window

_BLOCK = 24_000  # Values of inputs and results in a block, which stay in the second-level cache.


class Job(NamedTuple):
    rows: Axis
    columns: Axis
    inputs: int
    groups: int
    pixels: int
    blocks: int
    shares: int  # Threads that share the panels of one block.
    runs: int  # Of adjacent values, in a row of a window,
    length: int  # and how long each is.
    corners: Ptr  # Where the window of each pixel of a block starts.


@inline
def _find_corners(start: int, count: int, job: Job) -> None:
    """Those past the last, in its band, repeat it."""
    rows, columns = job.rows, job.columns
    strip, j = divmod(start, columns.results)
    sample, i = divmod(strip, rows.results)
    for pixel in range(count + ROWS):
        corner = ((sample * rows.size + i * rows.stride) * columns.size + j * columns.stride) * job.inputs
        poke(job.corners, pixel, corner)
        j += pixel + 1 < count
        if j == columns.results:
            j, i = 0, i + 1
            if i == rows.results:
                i, sample = 0, sample + 1


@inline
def _band(x: Ptr, at: Ptr, weights: Ptr, bias: Vec, job: Job) -> tuple[Vec, ...]:
    corners = peek(at, 0), peek(at, 1), peek(at, 2), peek(at, 3), peek(at, 4), peek(at, 5)
    sums: tuple[Vec, ...] = bias, bias, bias, bias, bias, bias
    for a in range(job.rows.kernel):
        for b in range(job.runs):
            keep_rolled()
            run = x + (a * job.rows.dilation * job.columns.size + b * job.columns.dilation) * job.inputs
            sums, weights = add_tile(sums, run, corners, 1, weights, job.length), weights + job.length * lanes(weights)
    return sums


@inline
def _convolve(first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, u: Ptr, terms: Ptr, job: Job, how: Ending) -> None:
    step, outputs, bands = lanes(u), how.channels // job.groups, (job.pixels + ROWS - 1) // ROWS
    depth, panels = job.rows.kernel * job.runs * job.length, (outputs + step - 1) // step
    spills = job.shares == 1 and outputs == how.pitch  # Into what a later pixel or an earlier panel overwrites.
    for item in range(first, last):
        block, share = divmod(item, job.shares)
        start = block * bands // job.blocks * ROWS
        count = min((block + 1) * bands // job.blocks * ROWS, job.pixels) - start
        _find_corners(start, count, job)
        # Of the next panel, to fetch during each band.
        portion = (depth * ROWS + count - 1) // count * step if depth * how.channels > _BLOCK else 0
        for turn in range(share * job.groups * panels // job.shares, (share + 1) * job.groups * panels // job.shares):
            index = job.groups * panels - 1 - turn
            group, panel = divmod(index, panels)
            weights, c = u + index * depth * step, group * outputs + panel * step
            source, ahead = x + group * (job.inputs // job.groups), weights + -depth * step
            for top in range(0, count, ROWS):
                for k in range(0, portion, step):
                    keep_rolled()
                    prefetch(ahead, k)
                ahead, sums = ahead + portion, _band(source, job.corners + top, weights, terms[c], job)
                end = (count - top - ROWS + 1 if spills else group + 1) * outputs
                sinks = terms + how.channels, residual, y
                finish(sums, count - top, start + top, c, max(end, outputs), sinks, how)


def pack(weight: Tensor, groups: int) -> Tensor:
    """`(groups, panels, height, width, inputs, lanes)`. Few outputs get panels of one register."""
    grouped, narrow = weight.unflatten(0, (groups, -1)), lane_count(torch.float32, 1)
    width = narrow if grouped.shape[1] <= narrow else 2 * narrow
    padded = F.pad(grouped, (0, 0, 0, 0, 0, 0, 0, spare)) if (spare := -grouped.shape[1] % width) else grouped
    return pool.aligned_copy(padded.unflatten(1, (-1, width)).permute(0, 1, 4, 5, 3, 2))


@remembered
def forward(x: Spec, y: Spec, window: Window, groups: int, packed: tuple[int, ...], how: Ending) -> Launch:
    """It takes `x`, the residual, `y`, the weights, of shape `packed`, and the terms."""
    pixels, inputs, weights = y.shape[0] * y.positions, x.channels // groups, math.prod(packed)
    bands, cost = ceil_div(pixels, ROWS), (pixels + WEIGHT_ROWS) * weights // 16 + pixels * how.channels
    # Weights that do not stay in the cache beside a block are read again for each, so the blocks grow.
    least = 2 if weights < _BLOCK else 10 if weights < 2**19 else 18
    most = max(_BLOCK // (ROWS * (x.channels + how.channels)), least)
    blocks, shares = share_out(bands, groups * packed[1], most, worker_count(cost), 0.3)
    runs = (1, window.kernel[1] * inputs) if groups == window.dilation[1] == 1 else (window.kernel[1], inputs)
    corners = Scratch(torch.int64, (ceil_div(bands, blocks) + 1) * ROWS)
    job = Job(*axes(x, y, window), x.channels, groups, pixels, blocks, shares, *runs, corners)
    return Launch(_convolve, *[torch.float32] * 5, job, how, items=blocks * shares, cost=cost, lanes=packed[-1])
