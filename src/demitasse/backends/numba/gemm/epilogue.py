"""What follows a product's sums: a residual, an activation, and the store."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.descriptions import Activation, Filters
from demitasse.backends.numba.gemm.tile import ROWS, Tile, each_row
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, store
from demitasse.backends.numba.simd.vector import Vec, fma, maximum, minimum
from demitasse.backends.plan import Operand, Plan

_IDENTITY, _CLAMP, _LEAKY = range(3)
_SPARE = 64  # Lanes past the last channel.


class Epilogue(NamedTuple):
    """It writes `channels` of each pixel's `pitch`, from `first` on."""

    channels: int
    pitch: int
    first: int
    has_residual: int
    kind: int
    cap: float


def describe(pitch: int, channels: range, has_residual: bool, activation: Activation) -> Epilogue:
    kind = _IDENTITY if activation.slope == 1 else _CLAMP if activation.slope == 0 else _LEAKY
    return Epilogue(len(channels), pitch, channels.start, int(has_residual), kind, float(activation.cap))


def _with_spare_lanes(v: Tensor, value: float | None = None) -> Tensor:
    return F.pad(v if value is None else torch.full_like(v, value), (0, _SPARE))


def bias_and_slopes(plan: Plan, filters: Filters, activation: Activation) -> tuple[Operand, Operand]:
    """Each with a number for each channel, and enough after them to load a vector at any."""
    bias = plan.packed(filters.bias, _with_spare_lanes)
    if activation.slope is None:
        return bias, plan.packed(filters.slopes, _with_spare_lanes)
    return bias, bias if activation.slope in (0, 1) else plan.packed(filters.bias, _with_spare_lanes, activation.slope)


@inline
def _clamp(v: Vec, cap: float) -> Vec:
    return minimum(cap, maximum(0, v))


@inline
def _leaky_relu(v: Vec, slope: Vec) -> Vec:
    return fma(minimum(0, v), slope, maximum(0, v))


@inline
def activated(v: Vec, slope: Vec, epilogue: Epilogue) -> Vec:
    if epilogue.kind == _IDENTITY:
        return v
    return _clamp(v, epilogue.cap) if epilogue.kind == _CLAMP else _leaky_relu(v, slope)


@each_row
def _add_residual(row: int, sums: Tile, residual: Ptr, pitch: int, end: int) -> Vec:
    return sums[row] + load(residual, row * pitch, end)


@each_row
def _clamp_rows(row: int, sums: Tile, cap: float) -> Vec:
    return _clamp(sums[row], cap)


@each_row
def _leaky_relu_rows(row: int, sums: Tile, slope: Vec) -> Vec:
    return _leaky_relu(sums[row], slope)


@each_row
def _store_rows(row: int, sums: Tile, y: Ptr, pitch: int) -> int:
    y[row * pitch] = sums[row]
    return row


@inline
def finish(sums: Tile, count: int, pixel: int, c: int, end: int, tensors: tuple[Ptr, ...], epilogue: Epilogue) -> None:
    """Write a tile's first `count` rows, each a pixel, at the channels from `c` on.

    `tensors` are the slopes, the residual and `y`. Nothing is written from `end` on, counted from a pixel's first
    channel. A store of part of a vector is slow, so where a caller can, it lets one spill into what is written later.
    """
    (slopes, residual, y), channels, pitch = tensors, epilogue.channels, epilogue.pitch
    if epilogue.has_residual:
        sums = _add_residual(sums, residual + (pixel * channels + c), channels, count * channels - c)
    if epilogue.kind == _CLAMP:
        sums = _clamp_rows(sums, epilogue.cap)
    elif epilogue.kind == _LEAKY:
        sums = _leaky_relu_rows(sums, slopes[c])
    y = y + (pixel * pitch + epilogue.first + c)
    if count >= ROWS and c + lanes(y) <= end:
        _store_rows(sums, y, pitch)
    else:
        for row in range(ROWS):
            store(y + row * pitch, 0, sums[row], min(end, channels) - c if row < count else 0)
