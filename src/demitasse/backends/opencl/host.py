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
    tile_bytes: int  # Of each of a product's operands. Several groups must fit in a GPU core's local memory.
    shares_pieces: bool  # Whether a group's work-items add up a plane together, as a CPU's would only take turns.


CPU, GPU = Tuning(16, 8, 4, 16384, False), Tuning(4, 256, 4, 8192, True)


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


def _group_limit(kernel: Any) -> int:
    return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, kernel.context.devices[0])


class Temporary(NamedTuple):
    """Stands for values of the working type that the kernel calls of one launch share."""

    name: str
    size: int


class Given(NamedTuple):
    """Stands for a tensor of the launch. The results come last."""

    number: int


class KernelCall(NamedTuple):
    kernel: Any
    items: tuple[int, ...]
    group: tuple[int, ...]
    arguments: Sequence[Any]


class Library:
    """The kernels of one file, built for the types of `x` and `y` and for some constants."""

    def __init__(self, source: str, x: Spec, y: Spec, **constants: int) -> None:
        self._device = chosen = device()
        if x.dtype == torch.float64 and not chosen.handle.double_fp_config:
            raise TypeError(f"the OpenCL device {chosen.name} has no float64: use float32, or another back end")
        self._work, wide = working_type(x.dtype), max(x.size, y.size) >= INT32_SIZE
        self._real, self._index = np.float64 if x.dtype == torch.float64 else np.float32, np.int64 if wide else np.int32
        names = {"X": str(x.dtype)[6:], "Y": str(y.dtype)[6:], "DOUBLE": int(x.dtype == torch.float64)}
        names |= {name: int(n) for name, n in (constants | {"WIDE": wide, "LANES": chosen.tuning.lanes}).items()}
        options = ["-w", *(f"-D{name}={value}" for name, value in names.items())]
        if chosen.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with _lock:
            self._kernels = _build(chosen.queue.context, source, (*options, f"-DGROUP={chosen.tuning.group}"))
        # A kernel that needs many registers takes fewer work-items than the device does.
        self.largest_group = 1 << min(map(_group_limit, self._kernels.values())).bit_length() - 1
        self.tuning = chosen.tuning._replace(group=min(chosen.tuning.group, self.largest_group))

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
        # A kernel object of its own keeps the numbers, which take longer to set than a small kernel takes to run.
        kernel = cl.Kernel(self._kernels[name].program, name)
        for n, value in enumerate(arguments):
            if not isinstance(value, tuple):
                kernel.set_arg(n, self._bind(value))
        return KernelCall(kernel, tuple(map(round_up, items, group)), group, arguments)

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

    def in_turn(self, *calls: KernelCall, results: int = 1) -> Launch:
        """A launch that makes the calls on its tensors, and returns when the last of those hold the `results`."""
        wanted = {value for call in calls for value in call.arguments if isinstance(value, Temporary)}
        temporaries = {temporary: self._temporary(temporary.size) for temporary in wanted}

        def run(*tensors: Tensor) -> None:
            queue = device().queue
            buffers: dict[Any, Any] = {name: make(tensors[0]) for name, make in temporaries.items()}
            inputs = len(tensors) - results
            for n, tensor in enumerate(tensors):
                buffers[Given(n)] = self._wrap(
                    tensor, cl.mem_flags.READ_ONLY if n < inputs else cl.mem_flags.READ_WRITE
                )
            try:
                with _lock:
                    for kernel, items, group, arguments in calls:
                        for n, value in enumerate(arguments):
                            if isinstance(value, tuple):
                                kernel.set_arg(n, buffers[value])
                        cl.enqueue_nd_range_kernel(queue, kernel, items, group)
                # Mapping is what makes a device with its own memory write back.
                for result in (buffers[Given(n)] for n in range(inputs, len(tensors))):
                    mapped, _ = cl.enqueue_map_buffer(queue, result, cl.map_flags.READ, 0, (result.size,), np.uint8)
                    mapped.base.release(queue)
            finally:
                queue.finish()  # The kernels use the tensors' memory until then.

        return run
