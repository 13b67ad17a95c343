"""Copies float32 into a channels-last tensor, with zeros around it or with its edges cut off.

A contiguous one has at most four channels, and is not cut.
"""

import torch

from demitasse.backends.numba.runtime.launch import Launch, cached, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, four_columns, lanes, load, peek, poke, quad, store, zeros
from demitasse.backends.spec import Spec

Sides = tuple[int, int]


@inline
def _copy(
    first: int, last: int, x: Ptr, y: Ptr, channels: int, contiguous: int, source: Sides, target: Sides, at: Sides
) -> None:
    (height, width), line = source, target[1] * channels
    for item in range(first, last):
        sample, row = item // target[0], item % target[0] - at[0]
        out, end = y + item * line, width * channels if 0 <= row < height and not contiguous else 0
        for i in range(0, line, lanes(y)):
            store(out, i, load(x + (sample * height + row) * end, i - at[1] * channels, end) if end else zeros(y), line)
        if contiguous and 0 <= row < height:
            planes, out = x + (sample * channels * height + row) * width, out + at[1] * channels
            quick = max(width - 4, 0) & -4  # Each store of four spills into the next pixel.
            for j in range(0, quick, 4):
                a, b, c, d = four_columns(quad(planes) + j, height * width, channels)
                pixels = quad(out) + j * channels
                pixels[0], pixels[channels], pixels[2 * channels], pixels[3 * channels] = a, b, c, d
            for j in range(quick, width):
                for k in range(channels):
                    poke(out, j * channels + k, peek(planes, k * height * width + j))


@cached
def launch(x: Spec, y: Spec, top: int, left: int) -> Launch:
    """It takes `x` and `y`."""
    arguments = (
        torch.float32,
        torch.float32,
        x.channels,
        int(not x.channels_last),
        x.shape[2:],
        y.shape[2:],
        (top, left),
    )
    lanes = lane_count(torch.float32, 1)
    return Launch(_copy, *arguments, items=y.shape[0] * y.shape[2], cost=y.size, lanes=lanes)
