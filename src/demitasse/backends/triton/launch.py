"""Launching Triton kernels, and giving them constants."""

from functools import reduce
from operator import or_
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from demitasse.backends.geometry import INT32_SIZE
from demitasse.backends.plan import Launch
from demitasse.backends.spec import Spec


def types_for(x: Spec) -> dict[str, Any]:
    """The constants that every kernel takes: the working type, and the narrowest type that can index `x`."""
    return {
        "WORK": tl.float64 if x.dtype == torch.float64 else tl.float32,
        "INDEX": tl.int32 if x.size < INT32_SIZE else tl.int64,
    }


def launcher(kernel: Any, programs: int, warps: int, **arguments: Any) -> Launch:
    """A function that runs `kernel` on its tensors, whose types and device never change, and then `arguments`.

    The grid has one axis, as the others end at 65,535. Triton takes longer to look a compiled kernel up than most take
    to run, so the one for tensors that start on 16 bytes is kept.
    """
    values = [arguments[name] for name in kernel.arg_names if name in arguments]
    compiled: Any = None
    device = -1

    def run(*tensors: Tensor) -> None:
        nonlocal compiled, device
        addresses = [x.data_ptr() for x in tensors]
        is_aligned = not reduce(or_, addresses) % 16
        if compiled and is_aligned and torch.cuda.current_device() == device:
            compiled(*addresses, *values)
            return
        with torch.cuda.device_of(tensors[0]):
            found = kernel[(programs,)](*tensors, **arguments, num_warps=warps, enable_fp_fusion=True)
            if is_aligned and tensors[0].is_cuda:
                compiled, device = found[programs, 1, 1], tensors[0].device.index

    return run


class Table:
    """Rows of constants on the device. Any tensor stands for one that is not read."""

    def __init__(self, rows: list[list[float]], is_read: bool) -> None:
        self._rows, self._is_read = rows, is_read
        self._kept: Tensor | None = None

    def _build(self, x: Tensor) -> Tensor:
        # Value by value: a copy from the host would wait for the device, and could not be captured in a graph.
        table = x.new_zeros(len(self._rows), len(self._rows[0]), dtype=torch.float64)
        for row, values in zip(table, self._rows, strict=True):
            for column, value in enumerate(values):
                if value:
                    row[column].fill_(value)
        return table

    def beside(self, x: Tensor) -> Tensor:
        """The table, ready in the order of the stream that `x` is computed on."""
        if not self._is_read:
            return x
        # Graphs are warmed up and captured on other streams, and must own all their memory.
        if x.is_cuda and torch.cuda.current_stream(x.device) != torch.cuda.default_stream(x.device):
            return self._build(x)
        if self._kept is None:
            self._kept = self._build(x)
        return self._kept
