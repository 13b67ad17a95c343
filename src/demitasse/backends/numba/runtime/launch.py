"""Runs kernels on PyTorch's own threads.

A kernel is a function `body(first, last, *arguments)` that does the items of work from `first` up to `last`. Numba's
thread pools are not used: they fight PyTorch's, or do not survive a fork or calls from two threads.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from demitasse.backends import forks, pool
from demitasse.backends.numba import host
from demitasse.backends.numba.runtime.compiler import BOUND, SCRATCH, STREAMED, TENSOR, Form, kernel
from demitasse.backends.numba.simd.static import Static
from demitasse.backends.spec import Spec, working_type

FAILURE = "PyTorch's thread pool could not run a kernel"
_GRAIN = 12_000  # Values of the cheapest kind that are worth waking another thread for.
_STREAMED_BYTES = 24 << 20  # A result this large would not stay in the cache.

_library = next((Path(torch.__file__).parent / "lib").glob("*torch_cpu.[sd][oyl]*"))
parallel_for = ctypes.CDLL(str(_library)).torch_parallel_for  # Part of PyTorch's stable C interface.
ZERO, ONE = ctypes.c_int64(0), ctypes.c_int64(1)
_NUMBERS = {int, float}
_data_ptr = Tensor.data_ptr
forks.guard()


def worker_count(cost: int) -> int:
    """The threads to use for work as long as copying `cost` values."""
    return max(1, min(torch.get_num_threads(), cost // _GRAIN))


@functools.cache
def lane_count(dtype: torch.dtype, registers: int) -> int:
    """The lanes of a vector that fills some registers. Several hide the latency of a chain of instructions."""
    return registers * host.REGISTER_BYTES // working_type(dtype).itemsize


class Scratch(NamedTuple):
    """Stands for memory that each worker has to itself, uninitialised."""

    dtype: torch.dtype
    size: int


class _Streamed(NamedTuple):
    dtype: torch.dtype


def written(spec: Spec, once: bool = True, least: int = _STREAMED_BYTES) -> torch.dtype | _Streamed:
    """Stands for a result. One that is written once, and has `least` bytes or more, bypasses the cache."""
    streams = once and spec.dtype.itemsize > 2 and spec.size * spec.dtype.itemsize >= least
    return _Streamed(spec.dtype) if streams else spec.dtype


_workspace = pool.Workspace()


class Launch:
    """A kernel with its arguments bound; run it with the tensors.

    Among the arguments, a `torch.dtype` stands for the next tensor of the call. Tensors, `Scratch` and NumPy arrays
    become pointers to vectors of `lanes` lanes. Booleans and `Static` values are compiled in.
    """

    def __init__(self, body: Callable[..., None], *arguments: Any, items: int, cost: int, lanes: int) -> None:
        self._workers = min(worker_count(cost), items)
        self._items, self._end, self._scratch = items, ctypes.c_int64(self._workers), 0
        self._arrays: list[object] = []  # Keeps them alive.
        values: list[float] = []
        compiled = kernel(body, self._bind(arguments, values), lanes)
        self.function, self._pack, self._tail = compiled.function, compiled.pack_frame, compiled.pack_others(*values)
        self._compiled, self.scratch_bytes = compiled, self._scratch * self._workers

    def _bind(self, arguments: tuple[Any, ...], values: list[float]) -> Form:
        """Gives their form, and adds what goes into the frame to `values`."""
        if _NUMBERS.issuperset(map(type, arguments)):  # As in most groups of sizes.
            values += arguments
            return type(arguments), *map(type, arguments)
        form: list[Form] = [type(arguments)]
        for argument in arguments:
            kind = type(argument)
            if kind is int or kind is float:
                values.append(argument)
                form.append(kind)
            elif kind is torch.dtype:
                form.append((TENSOR, argument))
            elif kind is bool or kind is Static:
                form.append(argument if kind is Static else Static(argument))
            elif kind is Scratch:
                values.append(self._scratch)
                form.append((SCRATCH, argument.dtype))
                self._scratch += (argument.size * argument.dtype.itemsize // 64 + 1) * 64
            elif kind is np.ndarray:
                values.append(argument.ctypes.data)
                form.append((BOUND, argument.dtype))
                self._arrays.append(argument)
            else:
                form.append((STREAMED, argument.dtype) if kind is _Streamed else self._bind(argument, values))
        return tuple(form)

    def frame(self, scratch: int, addresses: Iterable[int]) -> bytes:
        return self._pack(self._workers, self._items, scratch, self._scratch, *addresses, self._tail)

    def __call__(self, *tensors: Tensor) -> None:
        scratch = 0
        if self._scratch:
            _alive, scratch = _workspace.at_least(self.scratch_bytes)
        frame = self._pack(self._workers, self._items, scratch, self._scratch, *map(_data_ptr, tensors), self._tail)
        if self._workers == 1:
            self._compiled.call(ZERO, ONE, frame)
        elif parallel_for(ZERO, self._end, self._end if forks.is_forked else ONE, self.function, frame):
            raise RuntimeError(FAILURE)


def cached[Made](make: Callable[..., Made]) -> Callable[..., Made]:
    """For a function that makes launches from shapes alone. A net's layers, and its sizes, share many."""
    by_threads = functools.lru_cache(1024)(lambda threads, *arguments: make(*arguments))
    return lambda *arguments: by_threads(torch.get_num_threads(), *arguments)


def piece_count(parts: int, cost: int) -> int:
    """Into how many pieces to cut each of some equal parts of a job, so that all threads have like shares.

    A result must not depend on this: sums are cut by the shape alone.
    """
    workers = worker_count(cost)
    return 1 if parts >= 4 * workers else workers // math.gcd(parts, workers)
