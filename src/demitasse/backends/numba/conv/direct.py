"""Convolution with any window of a padded input, as a product of its pixels with packed weights. Forward only."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.descriptions import Window
from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.gemm import tile
from demitasse.backends.numba.gemm.epilogue import Epilogue, finish
from demitasse.backends.numba.gemm.product import share_out
from demitasse.backends.numba.gemm.tile import ROWS, WEIGHT_ROWS, Tile, add_products, each_row, filled
from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, lane_count, worker_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, peek, poke, prefetch
from demitasse.backends.numba.simd.vector import Vec, keep_rolled
from demitasse.backends.numba.sliding import Axis, axes
from demitasse.backends.spec import Spec

_BLOCK = 24_000  # Values of inputs and results in a block, which stay in the second-level cache.


class Problem(NamedTuple):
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
def _find_corners(start: int, count: int, problem: Problem) -> None:
    """Those past the last, in its band, repeat it."""
    rows, columns = problem.rows, problem.columns
    strip, j = divmod(start, columns.results)
    sample, i = divmod(strip, rows.results)
    for pixel in range(count + ROWS):
        corner = ((sample * rows.size + i * rows.stride) * columns.size + j * columns.stride) * problem.inputs
        poke(problem.corners, pixel, corner)
        j += pixel + 1 < count
        if j == columns.results:
            j, i = 0, i + 1
            if i == rows.results:
                i, sample = 0, sample + 1


@each_row
def _corners(row: int, at: Ptr) -> int:
    return peek(at, row)


@inline
def _band(x: Ptr, at: Ptr, weights: Ptr, bias: Vec, problem: Problem) -> Tile:
    corners, sums = _corners(at), filled(bias)
    for a in range(problem.rows.kernel):
        for b in range(problem.runs):
            keep_rolled()
            run = x + (a * problem.rows.dilation * problem.columns.size + b * problem.columns.dilation) * problem.inputs
            sums = add_products(sums, run, corners, 1, weights, problem.length)
            weights = weights + problem.length * lanes(weights)
    return sums


@inline
def _convolve(
    first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, u: Ptr, bias: Ptr, slopes: Ptr,
    problem: Problem, epilogue: Epilogue,
) -> None:  # fmt: skip
    step, outputs, bands = lanes(u), epilogue.channels // problem.groups, (problem.pixels + ROWS - 1) // ROWS
    depth, panels = problem.rows.kernel * problem.runs * problem.length, (outputs + step - 1) // step
    # Into what a later pixel or an earlier panel overwrites.
    spills = problem.shares == 1 and outputs == epilogue.pitch
    for item in range(first, last):
        block, share = divmod(item, problem.shares)
        start = block * bands // problem.blocks * ROWS
        count = min((block + 1) * bands // problem.blocks * ROWS, problem.pixels) - start
        _find_corners(start, count, problem)
        # Of the next panel, to fetch during each band.
        portion = (depth * ROWS + count - 1) // count * step if depth * epilogue.channels > _BLOCK else 0
        for turn in range(
            share * problem.groups * panels // problem.shares, (share + 1) * problem.groups * panels // problem.shares
        ):
            index = problem.groups * panels - 1 - turn
            group, panel = divmod(index, panels)
            weights, c = u + index * depth * step, group * outputs + panel * step
            source, ahead = x + group * (problem.inputs // problem.groups), weights + -depth * step
            for top in range(0, count, ROWS):
                for k in range(0, portion, step):
                    keep_rolled()
                    prefetch(ahead, k)
                ahead, sums = ahead + portion, _band(source, problem.corners + top, weights, bias[c], problem)
                end = (count - top - ROWS + 1 if spills else group + 1) * outputs
                finish(sums, count - top, start + top, c, max(end, outputs), (slopes, residual, y), epilogue)


def _panel_width(outputs: int) -> int:
    """Few outputs in a group get panels of one register."""
    narrow = lane_count(torch.float32, 1)
    return narrow if outputs <= narrow else tile.columns(torch.float32)


def pack(weight: Tensor, groups: int) -> Tensor:
    """`(groups, panels, height, width, inputs, lanes)`."""
    grouped, width = weight.unflatten(0, (groups, -1)), _panel_width(len(weight) // groups)
    padded = F.pad(grouped, (0, 0, 0, 0, 0, 0, 0, spare)) if (spare := -grouped.shape[1] % width) else grouped
    return pool.aligned_copy(padded.unflatten(1, (-1, width)).permute(0, 1, 4, 5, 3, 2))


@cached
def launch(x: Spec, y: Spec, window: Window, groups: int, epilogue: Epilogue) -> Launch:
    """It takes `x`, the residual, `y`, the packed weights, the bias and the slopes."""
    pixels, inputs, width = y.shape[0] * y.positions, x.channels // groups, _panel_width(epilogue.channels // groups)
    panels = groups * ceil_div(epilogue.channels // groups, width)
    weights = panels * width * inputs * math.prod(window.kernel)
    bands, cost = ceil_div(pixels, ROWS), (pixels + WEIGHT_ROWS) * weights // 16 + pixels * epilogue.channels
    # Weights that do not stay in the cache beside a block are read again for each, so the blocks grow.
    least = 2 if weights < _BLOCK else 10 if weights < 2**19 else 18
    most = max(_BLOCK // (ROWS * (x.channels + epilogue.channels)), least)
    blocks, shares = share_out(bands, panels, most, worker_count(cost), 0.3)
    runs = (1, window.kernel[1] * inputs) if groups == window.dilation[1] == 1 else (window.kernel[1], inputs)
    corners = Scratch(torch.int64, (ceil_div(bands, blocks) + 1) * ROWS)
    problem = Problem(*axes(x, y, window), x.channels, groups, pixels, blocks, shares, *runs, corners)
    return Launch(_convolve, *[torch.float32] * 6, problem, epilogue, items=blocks * shares, cost=cost, lanes=width)
