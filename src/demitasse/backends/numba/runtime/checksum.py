"""A checksum of memory, in which each word counts by its place. It is no guard against forgery."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from demitasse.backends.numba.runtime.launch import Launch, lane_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes, load, located, peek, prefetch, zeros

_LANES = lane_count(torch.float32, 4)
_PIECE = 1 << 16  # Words.


@inline
def _sum(first: int, last: int, pieces: Ptr, sums: Ptr) -> None:
    for item in range(first, last):
        words, count, total = located(sums, peek(pieces, 2 * item)), peek(pieces, 2 * item + 1), zeros(sums)
        for i in range(0, count, lanes(sums)):
            prefetch(words, i + 512)
            # Both steps can be undone, so one changed word always shows. The shift keeps two signs from cancelling.
            total = (total + load(words, i, count)) * 0x2C1B3C6D
            total ^= (total >> 15) & 0x1FFFF
        sums[item * lanes(sums)] = total


class _Sums(threading.local):
    """Each thread's own."""

    def __init__(self, size: int) -> None:
        self.array = np.empty(size, np.int32)
        self.tensor = torch.from_numpy(self.array)


def _compute(launch: Launch, sums: _Sums, _alive: Sequence[Tensor]) -> bytes:
    launch(sums.tensor)
    return sums.array.tobytes()


def checksum(tensors: Sequence[Tensor]) -> Callable[[], bytes]:
    """Of dense tensors of 4-byte values, as they are at each call."""
    blocks = [(x.data_ptr(), x.numel()) for x in tensors]
    cut = [(start + 4 * at, min(_PIECE, count - at)) for start, count in blocks for at in range(0, count, _PIECE)]
    # In turns, so that each thread has large and small ones.
    pieces = np.array([piece for turn in range(7) for piece in cut[turn::7]] or [(0, 0)], np.int64)
    launch = Launch(_sum, pieces, torch.int32, items=len(pieces), cost=int(pieces[:, 1].sum()) // 2, lanes=_LANES)
    return functools.partial(_compute, launch, _Sums(len(pieces) * _LANES), tensors)
