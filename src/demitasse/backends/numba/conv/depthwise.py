"""Convolution of each channel by itself, for a tile of pixels along a row at a time. Forward only."""

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.descriptions import Window
from demitasse.backends.numba.gemm import tile
from demitasse.backends.numba.gemm.epilogue import Epilogue, finish
from demitasse.backends.numba.gemm.tile import ROWS, Tile, each_row, filled
from demitasse.backends.numba.runtime.launch import Launch, cached
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load
from demitasse.backends.numba.simd.vector import Vec, fma, keep_rolled, opaque
from demitasse.backends.numba.sliding import Axis, axes
from demitasse.backends.spec import Spec

_LANES = tile.columns(torch.float32)


@each_row
def _add_tap(pixel: int, sums: Tile, x: Ptr, gap: int, w: Vec) -> Vec:
    return fma(x[pixel * gap], w, sums[pixel])


@each_row
def _add_tap_at_edge(pixel: int, sums: Tile, row: Ptr, first: int, gap: int, end: int, w: Vec) -> Vec:
    at = first + pixel * gap
    return fma(load(row, at, end), w, sums[pixel]) if 0 <= at < end else sums[pixel]


@inline
def _convolve(
    first: int, last: int, x: Ptr, residual: Ptr, y: Ptr, weights: Ptr, bias: Ptr, slopes: Ptr,
    rows: Axis, columns: Axis, epilogue: Epilogue,
) -> None:  # fmt: skip
    channels = epilogue.channels
    line, gap, tap_gap = columns.size * channels, columns.stride * channels, columns.dilation * channels
    span = (ROWS - 1) * gap + (columns.kernel - 1) * tap_gap + channels + lanes(x)  # Of what a tile reads in a row.
    for item in range(first, last):
        sample, i = divmod(item, rows.results)
        for j in range(0, columns.results, ROWS):
            left = j * gap - columns.pad * channels
            is_inside = left >= 0 and left + span <= line
            for c in range(0, channels, lanes(x)):
                sums = filled(bias[c])
                for a in range(rows.kernel):
                    row = i * rows.stride - rows.pad + a * rows.dilation
                    source, taps = x + (sample * rows.size + row) * line, weights + (a * columns.kernel * channels + c)
                    for b in range(columns.kernel if 0 <= row < rows.size else 0):
                        keep_rolled()
                        w, at = taps[b * channels], opaque(left + b * tap_gap + c)
                        if is_inside:
                            sums = _add_tap(sums, source + at, gap, w)
                        else:
                            sums = _add_tap_at_edge(sums, source, at, gap, line, w)
                pixel = item * columns.results + j
                finish(sums, columns.results - j, pixel, c, channels, (slopes, residual, y), epilogue)


def pack(weight: Tensor, groups: int) -> Tensor:
    """`(height, width, channels)`, flat."""
    return F.pad(weight.flatten(1).T.flatten(), (0, _LANES))


@cached
def launch(x: Spec, y: Spec, window: Window, groups: int, epilogue: Epilogue) -> Launch:
    """It takes the tensors that `direct.launch` does, but `x` without padding."""
    arguments = *[torch.float32] * 6, *axes(x, y, window), epilogue
    cost = y.shape[0] * y.positions * (window.kernel[0] * window.kernel[1] * x.channels + _LANES) // 2
    lanes = _LANES if x.channels % _LANES == 0 else _LANES // 2
    return Launch(_convolve, *arguments, items=y.shape[0] * y.shape[2], cost=cost, lanes=lanes)
