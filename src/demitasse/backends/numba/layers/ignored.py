"""Passing some channels through DataNormalizer's kernels."""

from typing import NamedTuple

import numpy as np

from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, peek, single, store
from demitasse.backends.spec import Spec


class Ignored(NamedTuple):
    channels: Ptr
    number: int
    stride: int
    period: int


def ignored_channels(x: Spec, channels: tuple[int, ...]) -> Ignored:
    return Ignored(np.array(channels, np.int64), len(channels), x.channel_stride, x.channel_stride * x.channels)


@inline
def restore(source: Ptr, out: Ptr, start: int, stop: int, ignored: Ignored) -> None:
    """Copy the ignored channels over the results from `start` to `stop`, while both are still in the cache."""
    for n in range(ignored.number):
        first = start - start % ignored.period + peek(ignored.channels, n) * ignored.stride
        if ignored.stride == 1:
            for i in range(first if first >= start else first + ignored.period, stop, ignored.period):
                single(out)[i] = single(source)[i]
        else:
            for plane in range(first, stop, ignored.period):
                end = min(plane + ignored.stride, stop)
                for i in range(max(plane, start), end, lanes(out)):
                    store(out, i, load(source, i, end), end)
