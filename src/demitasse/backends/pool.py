"""Memory for outputs.

Touching fresh memory costs a page fault every 4 KB, which takes longer than any of the kernels. So large CPU outputs
come from a pool, which takes a block back when the last tensor that views it dies.
"""

import ctypes
import functools
import math
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demitasse.backends.spec import Spec

SMALLEST = 1 << 20  # The C library keeps smaller blocks itself.
CAPACITY = 1 << 29  # Bytes of idle blocks.
CPU = torch.device("cpu")
_KEPT_WORKSPACE = 1 << 24
_ALIGNMENT = 64
_SPARE = 2.4  # How many times larger than asked for a block may be.
# glibc keeps the gaps in its heap, hundreds of MB after a change of size, until it is asked for them.
_trim: Callable[[int], int] = getattr(ctypes.CDLL(None), "malloc_trim", int) if sys.platform == "linux" else int

# Oldest first. There is no lock: the garbage collector can return a block in the middle of any line, and a lock could
# be held across a fork. Whoever pops a key owns its block.
_idle: dict[int, NDArray[np.uint8]] = {}
_lent: dict[int, tuple[weakref.ref[NDArray[np.generic]], NDArray[np.uint8]]] = {}
_loops: list[float] = []  # The `_SPARE` of each that is running.

_ARRAY_TYPES: dict[torch.dtype, type] = {
    torch.int8: np.int8,
    torch.int64: np.int64,
    torch.float16: np.float16,
    torch.bfloat16: np.int16,
    torch.float32: np.float32,
    torch.float64: np.float64,
}


def empty_cache() -> None:
    """Give the memory that is kept for later CPU outputs back to the system."""
    _idle.clear()


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """New memory that starts on a cache line. NumPy, unlike PyTorch, asks for huge pages."""
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size]


def aligned_empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(aligned_bytes(math.prod(shape) * dtype.itemsize)).view(dtype).view(shape)


def aligned_copy(x: Tensor) -> Tensor:
    return aligned_empty(x.shape, x.dtype).copy_(x)


def _take(size: int) -> NDArray[np.uint8]:
    for key, block in reversed(_idle.copy().items()):  # As below, but sooner, for the usual case.
        if block.size == size and _idle.pop(key, None) is not None:
            return block
    spare = (_loops[-1:] or [_SPARE])[0]
    # The closest fit; among equals the newest, which is the likeliest to be in the cache.
    fitting = [(key, block) for key, block in reversed(_idle.copy().items()) if size <= block.size <= size * spare]
    for key, block in sorted(fitting, key=lambda entry: entry[1].size):
        if _idle.pop(key, None) is not None:
            return block
    if not _loops:  # The new block can serve for those a little smaller, which would pile up as sizes vary.
        for key in [key for key, block in _idle.copy().items() if 0.7 * size < block.size < size]:
            _idle.pop(key, None)
    return aligned_bytes(size + size // 8 if _loops else size)  # A loop's next tile may be a little larger.


def _give_back(loan: weakref.ref[NDArray[np.generic]]) -> None:
    _, block = _lent.pop(id(loan))
    if _loops or block.size <= CAPACITY:
        _idle[id(block)] = block
    if _loops or len(_idle) == 1:
        return
    held = 0
    for key, block in reversed(_idle.copy().items()):
        held += block.size
        if held > CAPACITY:
            _idle.pop(key, None)


@contextmanager
def looping(in_tiles: bool = False) -> Iterator[None]:
    """For a loop that needs the same blocks again and again: none is dropped until it ends, and then all are.

    In tiles, a block is reused only up to 1.7× the request, so that peak memory is predictable.
    """
    empty_cache()
    _trim(0)
    _loops.append(1.7 if in_tiles else _SPARE)
    try:
        yield
    finally:
        _loops.pop()
        empty_cache()


def _lend(array: NDArray[np.generic], block: NDArray[np.uint8]) -> NDArray[np.generic]:
    loan = weakref.ref(array, _give_back)
    _lent[id(loan)] = loan, block
    return array


class Workspace(threading.local):
    """Memory that a thread needs during one call. It keeps a small block, and the pool a large one."""

    def __init__(self) -> None:
        self._kept: tuple[int, tuple[object, int]] = 0, (None, 0)

    def at_least(self, size: int) -> tuple[object, int]:
        """What to hold during the call, and its address."""
        held, found = self._kept
        if size <= held:
            return found
        if size > _KEPT_WORKSPACE:
            block = _take(size)
            return _lend(block.view(), block), block.ctypes.data
        block = aligned_bytes(size)
        self._kept = size, (block, block.ctypes.data)
        return self._kept[1]


@functools.cache
def _template(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Passing a type and a device at each call takes longer."""
    return torch.empty(0, dtype=dtype, device=device)


def _is_pooled(spec: Spec, device: torch.device) -> bool:
    return spec.size * spec.dtype.itemsize >= SMALLEST and device.type == "cpu"


def like_allocator(spec: Spec, device: torch.device) -> Callable[[Tensor], Tensor]:
    """As `allocator`, but sooner, for a function that will be given a dense tensor of `spec` itself."""
    return torch.empty_like if spec.size and not _is_pooled(spec, device) else allocator(spec, device)


def allocator(spec: Spec, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function that makes an uninitialised tensor of `spec`. It takes any tensor, as `torch.empty_like` does."""
    shape, dtype, strides = spec.shape, spec.dtype, spec.strides
    size = spec.size * dtype.itemsize
    if not _is_pooled(spec, device):
        template = _template(dtype, device)
        return lambda _: template.new_empty_strided(shape, strides)
    array_type, byte_strides = np.dtype(_ARRAY_TYPES[dtype]), [stride * dtype.itemsize for stride in strides]

    def allocate(_: Tensor) -> Tensor:
        block = _take(size)
        y = torch.from_numpy(_lend(np.ndarray(shape, array_type, block, 0, byte_strides), block))
        return y.view(dtype) if dtype is torch.bfloat16 else y

    return allocate
