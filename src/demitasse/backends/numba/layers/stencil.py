"""Finding a value's neighbours in a tensor that is read as one flat array.

Flat reading keeps every lane busy, however short the rows are, and serves both layouts. A neighbour along an axis is a
fixed distance away; lanes whose neighbour is past the edge are masked.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from demitasse.backends.geometry import INT32_SIZE, ceil_div, power_of_two
from demitasse.backends.numba.runtime.launch import Scratch
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes
from demitasse.backends.numba.simd.vector import Vec, where


class Axis(NamedTuple):
    """A value's *place* is its flat index modulo `period`. Its neighbours have places in `[0, period)`."""

    stride: int
    period: int  # The stride times the axis's length.
    step: int  # How far the place moves from one vector to the next.
    ramp: Ptr  # The places of the first vector.


@functools.cache
def _ramp(lanes: int, period: int, is_wide: bool) -> Any:
    return np.arange(lanes, dtype=np.int64 if is_wide else np.int32) % period


def axis(stride: int, length: int, lanes: int) -> Axis:
    period = stride * length
    return Axis(stride, period, lanes % period, _ramp(lanes, min(period, lanes), period >= INT32_SIZE))


@inline
def advance(axis: Axis, at: int) -> int:
    """The place of the next vector."""
    at += axis.step
    return at - axis.period if at >= axis.period else at


@inline
def all_reach(axis: Axis, at: int, before: int, after: int) -> bool:
    """Whether every lane of the vector at place `at` has neighbours at both distances."""
    return (at >= before) & (at + lanes(axis.ramp) + after <= axis.period)


@inline
def places(axis: Axis, at: int) -> Vec:
    """The place of each lane."""
    place = axis.ramp[0] + at
    return where(place >= axis.period, place - axis.period, place)


class Runs(NamedTuple):
    """Cuts `(slabs, rows, pitch)` values into runs of `width`, numbered down the rows of one strip after another."""

    width: int
    rows: int
    pitch: int
    strips: int
    number: int
    total: int


def runs(total: int, width: int, rows: int = 1, pitch: int | None = None) -> Runs:
    """Without rows, the runs follow one another in memory."""
    pitch = pitch or total
    strips = ceil_div(pitch, width)
    return Runs(width, rows, pitch, strips, total // pitch * strips, total)


@inline
def locate(runs: Runs, run: int) -> tuple[int, int]:
    """The flat indices where a run starts and stops. A run that does not exist is empty."""
    if not 0 <= run < runs.number:
        return 0, 0
    if runs.rows == 1 and runs.pitch == runs.total:
        return run * runs.width, min((run + 1) * runs.width, runs.total)
    strip = run // runs.rows
    slab = strip // runs.strips
    row = (slab * runs.rows + run - strip * runs.rows) * runs.pitch
    start = row + (strip - slab * runs.strips) * runs.width
    return start, min(start + runs.width, row + runs.pitch)


class Ring(NamedTuple):
    """Holds the latest values of a stream, so that one stage of a kernel can feed the next from the cache."""

    values: Ptr
    mask: int


def ring(dtype: torch.dtype, size: int, lanes: int) -> Ring:
    size = power_of_two(size)
    return Ring(Scratch(dtype, size + lanes), size - 1)


@inline
def put(ring: Ring, i: int, v: Vec) -> None:
    """`i` is a multiple of the lanes."""
    i &= ring.mask
    ring.values[i] = v
    if i == 0:  # Repeated past the end, for the reads that wrap.
        ring.values[ring.mask + 1] = v


@inline
def get(ring: Ring, i: int) -> Any:
    return ring.values[i & ring.mask]
