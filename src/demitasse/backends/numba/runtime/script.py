"""Runs many launches from one call, as a launch from Python takes longer than a small kernel.

A *script* has, for each launch: its function, the length of its frame, its number of tensors, and the frame, with a
number for each tensor's address. That number is of a *place*: an offset from one of the call's addresses.
"""

import ctypes
import sys
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from demitasse.backends import forks, pool
from demitasse.backends.geometry import round_up
from demitasse.backends.numba.runtime import launch
from demitasse.backends.numba.runtime.compiler import BOUND, HEADER_SLOTS, kernel
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, peek, poke

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FRAME_BYTES = 1024  # More than any launch's.
_memory = pool.Workspace()


@intrinsic
def _parallel_for(typing: Any, address: Any, workers: Any, grain: Any, function: Any, frame: Ptr) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        kind = ir.FunctionType(_I32, [_I64] * 4 + [values[4].type])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [_I64(0), *values[1:]])

    return types.int32(*[types.int64] * 4, frame), emit


@intrinsic
def _nanoseconds(typing: Any) -> Any:
    """From C11's clock."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        time = cgutils.alloca_once(builder, ir.LiteralStructType([_I64, _I32, _I32]))
        name = "_timespec64_get" if sys.platform == "win32" else "timespec_get"
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, [time.type, _I32]), name),
            [time, _I32(1)],
        )
        seconds, rest = (builder.extract_value(builder.load(time), field) for field in (0, 1))
        return builder.add(builder.mul(seconds, _I64(10**9)), builder.sext(rest, _I64))

    return types.int64(), emit


@inline
def _perform(
    first: int, last: int, script: Ptr, places: Ptr, addresses: Ptr, clock: Ptr, frame: Ptr, scratch: int,
    parallel_for: int, is_serial: int,
) -> None:  # fmt: skip
    """The clock's last entry stays 0 if a launch fails."""
    poke(clock, first, _nanoseconds())
    for item in range(first, last):
        function, length, tensors = peek(script, 0), peek(script, 1), peek(script, 2)
        for slot in range(length):
            value = peek(script, 3 + slot)
            if HEADER_SLOTS <= slot < HEADER_SLOTS + tensors:
                value = peek(addresses, peek(places, 2 * value)) + peek(places, 2 * value + 1)
            poke(frame, slot, scratch if slot == 2 else value)
        workers, script = peek(frame, 0), script + (3 + length)
        if _parallel_for(parallel_for, workers, workers if is_serial else 1, function, frame):
            return
        poke(clock, item + 1, _nanoseconds())


_KERNEL = kernel(_perform, (tuple, *[(BOUND, "int64")] * 5, int, int, int), 1)
_POOL = ctypes.cast(launch.parallel_for, ctypes.c_void_p).value


class Script:
    """Address 0 of a call is 0, and address 1 that of `size` bytes for its temporaries. The others are given."""

    def __init__(self, launches: Sequence[tuple[Any, Sequence[int]]], places: Iterable[int], size: int) -> None:
        self._launches, self._places, self._script = [own for own, _ in launches], array("q", places), array("q")
        for own, numbers in launches:
            frame = own.frame(0, numbers)
            self._script.extend((own.function.value or 0, len(frame) // 8, len(numbers)))
            self._script.frombytes(frame)
        self._scratch = _FRAME_BYTES + round_up(size + 1, 64)  # A kernel may read a little past a tensor.
        self._size = self._scratch + max((own.scratch_bytes for own in self._launches), default=0)
        self._tables = self._script.buffer_info()[0], self._places.buffer_info()[0]
        self._clock = array("q", [0] * (len(launches) + 1))

    def run(self, given: Iterable[int]) -> Sequence[int]:
        """Gives the clock before each launch and after the last."""
        _alive, base = _memory.at_least(self._size)
        addresses, clock = array("q", (0, base + _FRAME_BYTES, *given)), self._clock[:]
        own = addresses.buffer_info()[0], clock.buffer_info()[0], base, base + self._scratch
        others = _KERNEL.pack_others(*self._tables, *own, _POOL, forks.is_forked)
        _KERNEL.call(launch.ZERO, launch.ONE, _KERNEL.pack_frame(1, len(clock) - 1, 0, 0, others))
        if not clock[-1]:
            raise RuntimeError(launch.FAILURE)
        return clock
