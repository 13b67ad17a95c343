"""How kernels view a tensor, whatever the hardware."""

import math
from typing import NamedTuple

from demitasse.backends.descriptions import Rescale
from demitasse.backends.spec import Spec

INT32_SIZE = 1 << 29  # Smaller tensors take 32-bit offsets, with room for those of masked neighbours.


class Matrices(NamedTuple):
    """Gram's `(M, N, K)`."""

    m: int
    n: int
    k: int
    channels_last: bool  # Whether each is stored transposed.


def matrices(x: Spec, axis: int) -> Matrices:
    # At axis 1 the order within a row does not matter, so channels-last counts as contiguous.
    sizes = math.prod(x.shape[: axis - 1]), x.shape[axis - 1], math.prod(x.shape[axis:])
    return Matrices(*sizes, x.channels_last and axis == 2)


class Planes(NamedTuple):
    """Memory as `(slabs, positions, stride)`: a slab is one plane, or a sample of `stride` channels-last planes."""

    slabs: int
    positions: int
    stride: int

    @property
    def number(self) -> int:
        return self.slabs * self.stride

    @property
    def length(self) -> int:
        """Of a slab."""
        return self.positions * self.stride


def planes(x: Spec) -> Planes:
    return Planes(x.size // (x.positions * x.position_stride), x.positions, x.position_stride)


def rescaled_planes(x: Spec, how: Rescale, by_channel: bool) -> tuple[Planes, int]:
    """The planes, and how many neighbours pool their statistics. Planes that are rescaled alike are taken as one."""
    if not how.measures and not by_channel:
        return Planes(1, x.size, 1), 1
    if not how.measures and x.channel_stride == 1:
        return Planes(1, x.size // x.channels, x.channels), 1
    pool = x.channels // how.groups if how.groups else 1
    if not by_channel and (how.groups == 1 or not x.channels_last):
        return Planes(x.size // (pool * x.positions), pool * x.positions, 1), 1
    if x.positions == 1:
        return Planes(x.shape[0], 1, x.channels), pool
    return planes(x), pool


def channel_table(x: Spec, ignored: tuple[int, ...], *rows: tuple[float, ...]) -> list[list[float]]:
    """A row that is 1 for the ignored channels, and then `rows`: all for each channel, or for one if all are alike."""
    channels = range(x.channels if ignored or any(len(row) > 1 for row in rows) else 1)
    skipped = set(ignored)
    return [[float(c in skipped) for c in channels], *([row[c % len(row)] for c in channels] for row in rows)]


def ceil_div(size: int, part: int) -> int:
    return -(-size // part)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
