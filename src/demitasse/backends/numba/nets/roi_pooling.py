"""The maximum of each bin of some regions. Forward only."""

import torch

from demitasse.backends.numba.copies import arrangement
from demitasse.backends.numba.nets.pooling import LANES, LOWEST, reduced
from demitasse.backends.numba.runtime.launch import Launch
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, peek, store
from demitasse.backends.numba.simd.vector import where
from demitasse.backends.plan import Buffer, Plan


@inline
def _pool_regions(
    first: int, last: int, x: Ptr, images: Ptr, rows: Ptr, columns: Ptr, y: Ptr,
    shape: tuple[int, ...], bins: tuple[int, ...],
) -> None:  # fmt: skip
    """`rows` and `columns` are `(regions, bins, 2)`: where each bin starts and ends."""
    (_, channels, height, width), (down, across) = shape, bins
    size = channels * height * width
    for item in range(first, last):
        region = item // down
        source, top, bottom = x + peek(images, region) * size, peek(rows, 2 * item), peek(rows, 2 * item + 1)
        for j in range(across):
            span, out = columns + 2 * (region * across + j), y + (item * across + j) * channels
            box = top, bottom, peek(span, 0), peek(span, 1)
            for c in range(0, channels, lanes(x)):
                v = reduced(source, size, box, c, (width * channels, channels), 0)
                store(out, c, where(v == LOWEST, 0, v), channels)


def forward(plan: Plan, x: Buffer, images: Buffer, rows: Buffer, columns: Buffer, y: Buffer) -> None:
    arguments = torch.float32, *[torch.int64] * 3, torch.float32, x.shape, y.shape[2:]
    launch = Launch(_pool_regions, *arguments, items=y.shape[0] * y.shape[2], cost=4 * y.spec.size, lanes=LANES)
    plan.add(launch, arrangement.channels_last(plan, x), images, rows, columns, y)
