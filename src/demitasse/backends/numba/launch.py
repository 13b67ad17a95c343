"""Runs kernels on PyTorch's own threads.

A kernel is a function `body(first, last, *arguments)` that does the items of work from `first` up to `last`. Numba's
thread pools are not used: they fight PyTorch's, or do not survive a fork or calls from two threads.
"""

import ctypes
import math
import os
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.layout import Spec, working_type
from demitasse.backends.numba import host
from demitasse.backends.numba.compiler import HEADER_SLOTS, Form, Group, Slot, Static, compile_kernel

_GRAIN = 12_000  # Values of the cheapest kind that are worth waking another thread for.
_KEPT_SCRATCH = 1 << 24
_STREAMED_BYTES = 24 << 20

_library = next((Path(torch.__file__).parent / "lib").glob("*torch_cpu.[sd][oyl]*"))
_parallel_for = ctypes.CDLL(str(_library)).torch_parallel_for  # Part of PyTorch's stable C interface.
_ZERO, _ONE = ctypes.c_int64(0), ctypes.c_int64(1)
_data_ptr = Tensor.data_ptr
_is_forked = False


def _stay_on_one_thread() -> None:
    # OpenMP's threads do not exist in a forked child, which would wait for them forever.
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stay_on_one_thread)


def worker_count(cost: int) -> int:
    """The threads to use for work as long as copying `cost` values."""
    return max(1, min(torch.get_num_threads(), cost // _GRAIN))


def lane_count(dtype: torch.dtype, registers: int) -> int:
    """The lanes of a vector that fills some registers. Several hide the latency of a chain of instructions."""
    return registers * host.REGISTER_BYTES // working_type(dtype).itemsize


class Scratch(NamedTuple):
    """Stands for memory that each worker has to itself, uninitialised."""

    dtype: torch.dtype
    size: int


@dataclass(frozen=True)
class _Streamed:
    dtype: torch.dtype


def written(spec: Spec, once: bool = True) -> torch.dtype | _Streamed:
    """Stands for a result. One that is written once, and is too large to stay in the cache, bypasses it."""
    streams = once and spec.dtype.itemsize > 2 and spec.size * spec.dtype.itemsize >= _STREAMED_BYTES
    return _Streamed(spec.dtype) if streams else spec.dtype


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.size = self.address = 0

    def grow(self, size: int) -> tuple[object, int]:
        """Memory and its address: kept for later launches of this thread, or if it is large, by the pool."""
        block = pool.aligned_bytes(size) if size <= _KEPT_SCRATCH else pool.borrow(size)
        if size <= _KEPT_SCRATCH:
            self.block, self.size, self.address = block, size, block.ctypes.data
        return block, block.ctypes.data


_workspace = _Workspace()


class Launch:
    """A kernel with its arguments bound; run it with the tensors.

    Among the arguments, a `torch.dtype` stands for the next tensor of the call. Tensors, `Scratch` and NumPy arrays
    become pointers to vectors of `lanes` lanes. Booleans and `Static` values are compiled in.
    """

    def __init__(self, body: Callable[..., None], *arguments: Any, items: int, cost: int, lanes: int) -> None:
        self._workers = min(worker_count(cost), items)
        self._items = items
        self._scratch = self._tensors = 0
        self._tensor_count = sum(isinstance(argument, torch.dtype | _Streamed) for argument in arguments)
        self._tail = b""
        self._arguments = arguments  # Keeps the arrays alive.
        form = Group(tuple, tuple(map(self._bind, arguments)))
        self._function, self._end = (
            ctypes.c_void_p(compile_kernel(body, form, lanes).address),
            ctypes.c_int64(self._workers),
        )
        self._pack = struct.Struct(f"{HEADER_SLOTS + self._tensor_count}q{len(self._tail)}s").pack

    def _append(self, kind: str, value: float, stored: str = "") -> Slot:
        index = HEADER_SLOTS + self._tensor_count + len(self._tail) // 8
        self._tail += struct.pack("d" if kind == "float" else "q", value)
        return Slot(kind, index, stored.removeprefix("torch."))

    def _bind(self, argument: Any) -> Form:
        match argument:
            case Static():
                return argument
            case bool():
                return Static(argument)
            case int():
                return self._append("int", argument)
            case float():
                return self._append("float", argument)
            case np.ndarray():
                return self._append("pointer", argument.ctypes.data, argument.dtype.name)
            case Scratch(dtype, size):
                offset = self._scratch
                self._scratch += (size * dtype.itemsize // 64 + 1) * 64
                return self._append("scratch", offset, str(dtype))
            case _Streamed(dtype) | (torch.dtype() as dtype):
                self._tensors += 1
                stored = str(dtype).removeprefix("torch.")
                return Slot("pointer", HEADER_SLOTS + self._tensors - 1, stored, isinstance(argument, _Streamed))
        return Group(type(argument), tuple(map(self._bind, argument)))

    def run(self, *tensors: Tensor) -> None:
        self.run_at(*map(_data_ptr, tensors))

    def run_at(self, *addresses: int) -> None:
        workers, address = self._workers, 0
        if self._scratch:
            address = _workspace.address
            if _workspace.size < self._scratch * workers:
                _alive, address = _workspace.grow(self._scratch * workers)
        frame = self._pack(workers, self._items, address, self._scratch, *addresses, self._tail)
        if _parallel_for(_ZERO, self._end, self._end if _is_forked else _ONE, self._function, frame):
            raise RuntimeError("PyTorch's thread pool could not run a kernel")


Run = Callable[..., None]


def in_turn(dtype: torch.dtype, size: int, *launches: Launch) -> Run:
    """Run some launches on the same tensors and one more: a temporary, through which each feeds the next."""
    allocate = pool.allocator(Spec((size,), dtype, False), None, torch.device("cpu"))

    def run(*tensors: Tensor) -> None:
        temporary = allocate(tensors[0])
        for launch in launches:
            launch.run(*tensors, temporary)

    return run


def piece_count(parts: int, cost: int) -> int:
    """Into how many pieces to cut each of some equal parts of a job, so that all threads have like shares.

    A result must not depend on this: sums are cut by the shape alone.
    """
    workers = worker_count(cost)
    return 1 if parts >= 4 * workers else workers // math.gcd(parts, workers)
