"""The OpenCL device: choosing it, building programs for it, and running them on CPU tensors."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends import pool
from demitasse.backends.geometry import INT32_SIZE, power_of_two, round_up
from demitasse.backends.plan import Launch
from demitasse.backends.spec import Spec, working_type

_lock = threading.Lock()  # A kernel object holds its arguments, so it serves one thread at a time.


class Tuning(NamedTuple):
    lanes: int  # Values in a work-item's vector.
    group: int  # Work-items in a group.
    rows: int  # Of a product, for each work-item.


CPU, GPU = Tuning(8, 8, 8), Tuning(4, 256, 4)


@dataclass(frozen=True)
class Device:
    handle: Any
    queue: Any
    tuning: Tuning
    process: int

    @property
    def name(self) -> str:
        return self.handle.name.strip()


@functools.cache
def _open() -> Device:
    try:
        handle = cl.choose_devices(interactive=False)[0]
        queue = cl.CommandQueue(cl.Context([handle]))
    except (cl.Error, RuntimeError) as error:
        raise OSError(
            f"no OpenCL device could be opened ({error}): install your GPU maker's OpenCL driver, or PoCL for a CPU"
            " (on Debian, pocl-opencl-icd), and check PYOPENCL_CTX if it is set"
        ) from None
    tuning = CPU if handle.type & cl.device_type.CPU else GPU
    return Device(handle, queue, tuning._replace(group=min(tuning.group, handle.max_work_group_size)), os.getpid())


def device() -> Device:
    """PyOpenCL's choice: the one that `PYOPENCL_CTX` names, or else the first."""
    with _lock:
        chosen = _open()
    if chosen.process != os.getpid():
        raise OSError("OpenCL does not survive a fork: start workers with multiprocessing_context='spawn'")
    return chosen


def describe() -> str:
    lines, chosen = ["CPU tensors, by request, on one of:"], device().handle
    for p, platform in enumerate(cl.get_platforms()):
        for d, handle in enumerate(platform.get_devices()):
            notes = [platform.name]
            if not handle.double_fp_config:
                notes.append("no float64")
            if handle == chosen:
                notes.append("chosen")
            lines.append(f"PYOPENCL_CTX={p}:{d}  {handle.name.strip()} ({'; '.join(notes)})")
    return "\n".join(lines)


@functools.cache
def _build(context: Any, source: str, options: tuple[str, ...]) -> dict[str, Any]:
    text = "".join((Path(__file__).parent / f"{name}.cl").read_text("utf-8") for name in ("common", source))
    return {kernel.function_name: kernel for kernel in cl.Program(context, text).build(list(options)).all_kernels()}


class Temporary(NamedTuple):
    """Stands for values of the working type that the kernel calls of one launch share."""

    name: str
    size: int


class Given(NamedTuple):
    """Stands for a tensor of the launch. The last one is the result."""

    number: int


class KernelCall(NamedTuple):
    kernel: Any
    items: tuple[int, ...]
    group: tuple[int, ...]
    arguments: list[Any]


class Library:
    """The kernels of one file, built for the types of `x` and `y` and for some constants."""

    def __init__(self, source: str, x: Spec, y: Spec, **constants: int) -> None:
        self._device = chosen = device()
        if x.dtype == torch.float64 and not chosen.handle.double_fp_config:
            raise TypeError(f"the OpenCL device {chosen.name} has no float64: use float32, or another back end")
        self._work, wide = working_type(x.dtype), max(x.size, y.size) >= INT32_SIZE
        self._real, self._index = np.float64 if x.dtype == torch.float64 else np.float32, np.int64 if wide else np.int32
        self.tuning = chosen.tuning
        names = {
            "X": str(x.dtype)[6:],
            "Y": str(y.dtype)[6:],
            "DOUBLE": int(x.dtype == torch.float64),
            "WIDE": int(wide),
        }
        names |= {"LANES": self.tuning.lanes, "GROUP": self.tuning.group} | {
            name: int(n) for name, n in constants.items()
        }
        options = ["-w", *(f"-D{name}={value}" for name, value in names.items())]
        if chosen.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with _lock:
            self._kernels = _build(chosen.queue.context, source, tuple(options))

    def _bind(self, value: Any) -> Any:
        return (
            self._real(value) if isinstance(value, float) else self._index(value) if isinstance(value, int) else value
        )

    def table(self, rows: list[list[float]]) -> Any:
        """Constants for the kernels' `by_channel`: each row goes on for one more vector."""
        values = np.array([np.resize(row, len(row) + self.tuning.lanes) for row in rows], self._real)
        return cl.Buffer(
            self._device.queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=values
        )

    def group_for(self, width: int) -> tuple[int, int]:
        """The shape of a work-group, for lines of `width` work-items. Short lines share one."""
        across = min(power_of_two(width), self.tuning.group)
        return across, self.tuning.group // across

    def call(self, name: str, items: Sequence[int], *arguments: Any, group: Sequence[int] | None = None) -> KernelCall:
        """`items` is rounded up to whole groups. Numbers become `index` and `real`."""
        group = tuple(group or self.group_for(items[0])[: len(items)])
        return KernelCall(
            self._kernels[name], tuple(map(round_up, items, group)), group, list(map(self._bind, arguments))
        )

    def _wrap(self, tensor: Tensor, flags: int) -> Any:
        """The driver reads the tensor's own memory if the device shares it, and keeps a copy if not."""
        if tensor.nbytes > (most := self._device.handle.max_mem_alloc_size):
            raise InputError(
                f"{self._device.name} takes at most {most} bytes at once, got {tensor.nbytes}: split the batch"
            )
        memory = tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
        return cl.Buffer(self._device.queue.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def _temporary(self, size: int) -> Callable[[Tensor], Any]:
        if not self._device.handle.host_unified_memory:
            return lambda _: cl.Buffer(self._device.queue.context, cl.mem_flags.READ_WRITE, size * self._work.itemsize)
        allocate = pool.allocator(Spec((size,), self._work, False), pool.CPU)
        return lambda x: self._wrap(allocate(x), cl.mem_flags.READ_WRITE)

    def in_turn(self, *calls: KernelCall) -> Launch:
        """A launch that makes the calls on its tensors, and returns when the last of those holds the result."""
        wanted = {value for call in calls for value in call.arguments if isinstance(value, Temporary)}
        temporaries = {temporary: self._temporary(temporary.size) for temporary in wanted}

        def run(*tensors: Tensor) -> None:
            queue = device().queue
            buffers: dict[Any, Any] = {name: make(tensors[0]) for name, make in temporaries.items()}
            buffers |= {Given(n): self._wrap(tensor, cl.mem_flags.READ_ONLY) for n, tensor in enumerate(tensors[:-1])}
            result = buffers[Given(len(tensors) - 1)] = self._wrap(tensors[-1], cl.mem_flags.WRITE_ONLY)
            try:
                with _lock:
                    for kernel, items, group, arguments in calls:
                        kernel.set_args(*(buffers[value] if isinstance(value, tuple) else value for value in arguments))
                        cl.enqueue_nd_range_kernel(queue, kernel, items, group)
                # Mapping is what makes a device with its own memory write back.
                mapped, _ = cl.enqueue_map_buffer(queue, result, cl.map_flags.READ, 0, (result.size,), np.uint8)
                mapped.base.release(queue)
            finally:
                queue.finish()  # The kernels use the tensors' memory until then.

        return run
