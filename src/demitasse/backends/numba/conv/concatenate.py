"""Joins tensors along axis 1. One that comes with a convolution goes through that, straight into the result."""

from collections.abc import Sequence

from demitasse.backends.descriptions import Convolution, Filters
from demitasse.backends.numba.conv.convolution import convolve_into
from demitasse.backends.numba.copies import arrangement
from demitasse.backends.plan import Buffer, Plan


def _as_pixels(x: Buffer) -> Buffer:
    """Each contiguous sample as one pixel."""
    return x.viewed((x.shape[0], x.spec.size // x.shape[0]), True)


def forward(plan: Plan, parts: Sequence[tuple[Buffer, Filters, Convolution | None]], y: Buffer) -> None:
    first, target = 0, y if y.channels_last else _as_pixels(y)
    for x, filters, convolution in parts:
        if convolution:
            count = filters.bias.shape[0]
            convolve_into(plan, x, filters, None, y, range(first, first + count), convolution)
        else:
            x = x if y.channels_last else _as_pixels(arrangement.contiguous(plan, x))
            count = x.shape[1]
            arrangement.copy_channels(plan, x, target, range(count), first)
        first += count
