"""Convolution with any window of a padded input, as a product of its pixels with packed weights. Forward only."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.descriptions import Window
from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.gemm import int16, tile
from demitasse.backends.numba.gemm.epilogue import Epilogue, finish
from demitasse.backends.numba.gemm.int16 import Runs
from demitasse.backends.numba.gemm.product import share_out
from demitasse.backends.numba.gemm.tile import ROWS, WEIGHT_ROWS, Tile, add_products, each_row, filled, spaced
from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, lane_count, worker_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, peek, poke, prefetch, single
from demitasse.backends.numba.simd.vector import keep_rolled
from demitasse.backends.numba.sliding import Axis, axes
from demitasse.backends.spec import Spec

_LINE = 16  # Pairs in a cache line. With an odd number of lines, rows do not fall into the same sets of the cache.
_BLOCK = 24_000  # Values of inputs and results in a block, which stay in the second-level cache.


class Problem(NamedTuple):
    rows: Axis
    columns: Axis
    inputs: int
    groups: int
    pixels: int
    blocks: int
    shares: int  # Threads that share the panels of one block.
    runs: Runs  # Of a window.
    depth: int
    panel_rows: int
    corners: Ptr  # Where the window of each pixel of a block starts.
    # For int16:
    values: int  # Of the input.
    pitch: int
    rounded: Ptr  # (pixels of a block, pitch)
    lengths: Ptr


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
def _round_windows(u: Ptr, x: Ptr, first: int, count: int, problem: Problem) -> None:
    """Those of a block, from the channel `first` on."""
    lengths, count = single(problem.lengths), (count + ROWS - 1) // ROWS * ROWS
    for pixel in range(count):  # All lengths first, as each is a long chain of instructions.
        corner = first + peek(problem.corners, pixel)
        lengths[pixel] = int16.length_of(x + corner, problem.runs, problem.values - corner)
    for pixel in range(count):
        corner, out = first + peek(problem.corners, pixel), problem.rounded + pixel * problem.pitch
        int16.round_row(x + corner, problem.runs, problem.values - corner, lengths[pixel], out)


@inline
def _band_of_floats(weights: Ptr, x: Ptr, top: int, bias: Ptr, problem: Problem) -> Tile:
    corners, sums, runs = _corners(problem.corners + top), filled(bias[0]), problem.runs
    for a in range(runs.down):
        for b in range(runs.across):
            keep_rolled()
            sums = add_products(
                sums, x + (a * runs.down_pitch + b * runs.across_pitch), corners, 1, weights, runs.length
            )
            weights = weights + runs.length * lanes(weights)
    return sums


@inline
def _band_of_pairs(weights: Ptr, x: Ptr, top: int, bias: Ptr, problem: Problem) -> Tile:
    sums = int16.sums_of(problem.rounded + top * problem.pitch, spaced(problem.pitch), weights, problem.depth)
    return int16.scaled_tile(sums, problem.lengths + top, weights, bias[0])


_prepare = int16.by_factor_type(inline(lambda u, x, first, count, problem: None), _round_windows)
_band = int16.by_factor_type(_band_of_floats, _band_of_pairs)


@inline
def _convolve(
    first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, u: Ptr, bias: Ptr, slopes: Ptr,
    problem: Problem, epilogue: Epilogue,
) -> None:  # fmt: skip
    step, outputs, bands = lanes(u), epilogue.channels // problem.groups, (problem.pixels + ROWS - 1) // ROWS
    depth, panels = problem.panel_rows, (outputs + step - 1) // step
    # Into what a later pixel or an earlier panel overwrites.
    spills = problem.shares == 1 and outputs == epilogue.pitch
    for item in range(first, last):
        block, share = divmod(item, problem.shares)
        start = block * bands // problem.blocks * ROWS
        count = min((block + 1) * bands // problem.blocks * ROWS, problem.pixels) - start
        _find_corners(start, count, problem)
        # Of the next panel, to fetch during each band.
        portion = (depth * ROWS + count - 1) // count * step if depth * epilogue.channels > _BLOCK else 0
        own = range(
            share * problem.groups * panels // problem.shares, (share + 1) * problem.groups * panels // problem.shares
        )
        for turn in own:
            index = problem.groups * panels - 1 - turn
            group, panel = divmod(index, panels)
            weights, c = u + index * depth * step, group * outputs + panel * step
            channel, ahead = group * (problem.inputs // problem.groups), weights + -depth * step
            if turn == own.start or panel == panels - 1:
                _prepare(u, x, channel, count, problem)
            for top in range(0, count, ROWS):
                for k in range(0, portion, step):
                    keep_rolled()
                    prefetch(ahead, k)
                ahead, sums = ahead + portion, _band(weights, x + channel, top, bias + c, problem)
                end = (count - top - ROWS + 1 if spills else group + 1) * outputs
                finish(sums, count - top, start + top, c, max(end, outputs), (slopes, residual, y), epilogue)


def _panel_width(outputs: int) -> int:
    """Few outputs in a group get panels of one register."""
    narrow = lane_count(torch.float32, 1)
    return narrow if outputs <= narrow else tile.columns(torch.float32)


def _runs(x: Spec, window: Window, groups: int) -> Runs:
    (height, width), inputs = window.kernel, x.channels // groups
    across, length = (1, width * inputs) if groups == window.dilation[1] == 1 else (width, inputs)
    return Runs(length, height, window.dilation[0] * x.shape[3] * x.channels, across, window.dilation[1] * x.channels)


def gains_from_int16(x: Spec, window: Window, groups: int, outputs: int) -> bool:
    """Whether a window's products save more than its rounding costs, which is counted in products, as measured."""
    runs, lanes = _runs(x, window, groups), tile.columns(torch.float32)
    count = runs.down * runs.across
    rounding = lanes * (60 + count * (50 + 12 * ceil_div(runs.length, lanes)))
    return outputs // groups >= lanes and count * runs.length * outputs // groups > rounding


def pack(weight: Tensor, groups: int, in_int16: bool) -> Tensor:
    """`(groups, panels, rows, lanes)`, where the rows go by height, width and inputs."""
    grouped, width = weight.unflatten(0, (groups, -1)), _panel_width(len(weight) // groups)
    padded = F.pad(grouped, (0, 0, 0, 0, 0, 0, 0, spare)) if (spare := -grouped.shape[1] % width) else grouped
    panels = padded.unflatten(1, (-1, width)).permute(0, 1, 4, 5, 3, 2)
    return pool.aligned_copy(int16.panels_of(panels.flatten(2, 4)) if in_int16 else panels)


@cached
def launch(x: Spec, y: Spec, window: Window, groups: int, epilogue: Epilogue, in_int16: bool) -> Launch:
    """It takes `x`, the residual, `y`, the packed weights, the bias and the slopes."""
    pixels, inputs, width = y.shape[0] * y.positions, x.channels // groups, _panel_width(epilogue.channels // groups)
    panels = groups * ceil_div(epilogue.channels // groups, width)
    weights = panels * width * inputs * math.prod(window.kernel)
    bands, cost = ceil_div(pixels, ROWS), (pixels + WEIGHT_ROWS) * weights // 16 + pixels * epilogue.channels
    # Weights that do not stay in the cache beside a block are read again for each, so the blocks grow.
    least = 2 if weights < _BLOCK else 10 if weights < 2**19 else 18
    most = max(_BLOCK // (ROWS * (x.channels + epilogue.channels)), least)
    blocks, shares = share_out(bands, panels, most, worker_count(cost), 1.0 if in_int16 else 0.3)
    block, depth = (ceil_div(bands, blocks) + 1) * ROWS, inputs * math.prod(window.kernel)
    pitch = (ceil_div(depth + width, 2 * _LINE) | 1) * _LINE if in_int16 else 0
    problem = Problem(
        *axes(x, y, window), x.channels, groups, pixels, blocks, shares, _runs(x, window, groups), depth,
        int16.panel_rows(depth) if in_int16 else depth, Scratch(torch.int64, block), x.size, pitch,
        Scratch(torch.int32, block * pitch), Scratch(torch.float32, block),
    )  # fmt: skip
    types = *[torch.float32] * 3, torch.int32 if in_int16 else torch.float32, *[torch.float32] * 2
    return Launch(_convolve, *types, problem, epilogue, items=blocks * shares, cost=cost, lanes=width)
