"""Convolution with any window, as a product of pixels' patches with packed weights. Forward only."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.layout import Spec
from demitasse.backends.numba.launch import Launch, Run, Scratch, lane_count, worker_count
from demitasse.backends.numba.matrix import ROWS, WEIGHT_ROWS, share_out, tile
from demitasse.backends.numba.memory import Ptr, halved, lanes, load, prefetch
from demitasse.backends.numba.sliding import Axis, Ending, axes, finish
from demitasse.backends.numba.vector import inline, keep_rolled
from demitasse.backends.windows import Window

_LANES = lane_count(torch.float32, 2)
_BLOCK = 24_000  # Values of patches and results in a block, which stay in the second-level cache.


class Job(NamedTuple):
    rows: Axis
    columns: Axis
    inputs: int
    groups: int
    pixels: int
    blocks: int
    shares: int  # Threads that share the panels of one block.
    pitch: int  # Of the patches; 0 if the pixels are their own.
    patches: Ptr


@inline
def _gather(x: Ptr, start: int, count: int, group: int, job: Job) -> None:
    """Copy some pixels' patches. What a run writes past its end, the next overwrites."""
    rows, columns, channels = job.rows, job.columns, job.inputs // job.groups
    is_one_run = job.groups == 1 and columns.dilation == 1
    runs, length = (1, columns.kernel * channels) if is_one_run else (columns.kernel, channels)
    line, (strip, j) = columns.size * job.inputs, divmod(start, columns.results)
    sample, i = divmod(strip, rows.results)
    for pixel in range(count):
        out = halved(job.patches) + pixel * job.pitch
        left = (j * columns.stride - columns.pad) * job.inputs + group * channels
        for a in range(rows.kernel):
            keep_rolled()
            row = i * rows.stride - rows.pad + a * rows.dilation
            source, end = x + (sample * rows.size + row) * line, line if 0 <= row < rows.size else 0
            for b in range(runs):
                for k in range(0, length, lanes(x)):
                    keep_rolled()
                    out[k] = load(source, left + b * columns.dilation * job.inputs + k, end)
                out = out + length
        j += 1
        if j == columns.results:
            j, i = 0, i + 1
            if i == rows.results:
                i, sample = 0, sample + 1


@inline
def _convolve(first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, u: Ptr, terms: Ptr, job: Job, how: Ending) -> None:
    step, outputs, bands = lanes(u), how.channels // job.groups, (job.pixels + ROWS - 1) // ROWS
    depth, panels = job.rows.kernel * job.columns.kernel * job.inputs // job.groups, (outputs + step - 1) // step
    for item in range(first, last):
        block, share = divmod(item, job.shares)
        start = block * bands // job.blocks * ROWS
        count = min((block + 1) * bands // job.blocks * ROWS, job.pixels) - start
        own = range(share * job.groups * panels // job.shares, (share + 1) * job.groups * panels // job.shares)
        portion = (depth * ROWS + count - 1) // count * step  # Of the next panel, to fetch during each band.
        for index in own:
            group, panel = divmod(index, panels)
            if job.pitch and (panel == 0 or index == own.start):
                _gather(halved(x), start, count, group, job)
            a, pitch = (job.patches, job.pitch) if job.pitch else (x + (start * job.inputs + group * depth), job.inputs)
            weights, c, end = u + index * depth * step, group * outputs + panel * step, (group + 1) * outputs
            ahead = weights + depth * step
            for top in range(0, count, ROWS):
                for k in range(0, portion, step):
                    keep_rolled()
                    prefetch(ahead, k)
                ahead, n = ahead + portion, min(count - top, ROWS) - 1  # Rows past the last repeat it.
                offsets = 0, min(1, n) * pitch, min(2, n) * pitch, min(3, n) * pitch, min(4, n) * pitch, n * pitch
                sums = tile(a + top * pitch, offsets, 1, weights, depth)
                for r in range(ROWS):
                    if r <= n:
                        finish(sums[r], start + top + r, c, end, terms, residual, y, how)


def pack(weight: Tensor, groups: int) -> Tensor:
    """`(groups, panels, height, width, inputs, lanes)`."""
    grouped = weight.unflatten(0, (groups, -1))
    padded = F.pad(grouped, (0, 0, 0, 0, 0, 0, 0, spare)) if (spare := -grouped.shape[1] % _LANES) else grouped
    return pool.aligned_copy(padded.unflatten(1, (-1, _LANES)).permute(0, 1, 4, 5, 3, 2))


def forward(x: Spec, y: Spec, window: Window, groups: int, u: Tensor, terms: Tensor, how: Ending) -> Run:
    """Gives a function of `x`, the residual and `y`."""
    pixels, depth = y.shape[0] * y.positions, window.kernel[0] * window.kernel[1] * x.channels // groups
    bands, panels, cost = ceil_div(pixels, ROWS), groups * u.shape[1], (pixels + WEIGHT_ROWS) * u.numel() // 16
    # Weights that do not stay in the cache beside a block are read again for each, so the blocks grow.
    most = max(_BLOCK // (ROWS * (depth + how.channels)), 2 if u.numel() < _BLOCK else 10 if u.numel() < 2**19 else 18)
    is_pointwise = window[:3] == ((1, 1), (1, 1), (0, 0))
    blocks, shares = share_out(bands, panels, most, worker_count(cost), 0.1 if is_pointwise else 0.4)
    pitch = 0 if is_pointwise else round_up(depth, _LANES) + _LANES
    patches = Scratch(torch.float32, ceil_div(bands, blocks) * ROWS * pitch)
    job = Job(*axes(x, y, window), x.channels, groups, pixels, blocks, shares, pitch, patches)
    arrays = u.numpy(), terms.numpy()
    return Launch(
        _convolve, *[torch.float32] * 3, *arrays, job, how, items=blocks * shares, cost=cost, lanes=_LANES
    ).run
