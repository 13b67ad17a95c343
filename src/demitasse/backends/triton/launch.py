"""Launching Triton kernels, and giving them constants."""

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


def launcher(kernel: Any, programs: int, load: int, **arguments: Any) -> Launch:
    """A function that runs `kernel` on its tensors and then `arguments`. Each thread gets 16 of `load`, which is the
    values in a tile, or more if each of them needs many registers.

    The grid has one axis, as the others end at 65,535.
    """
    warps = min(max(load // 512, 1), 16)

    def run(*tensors: Tensor) -> None:
        with torch.cuda.device_of(tensors[0]):
            kernel[(programs,)](*tensors, **arguments, num_warps=warps)

    return run


class Table:
    """Rows of constants on the device."""

    def __init__(self, rows: list[list[float]]) -> None:
        self._rows = rows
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
        # Graphs are warmed up and captured on other streams, and must own all their memory.
        if x.is_cuda and torch.cuda.current_stream(x.device) != torch.cuda.default_stream(x.device):
            return self._build(x)
        if self._kept is None:
            self._kept = self._build(x)
        return self._kept
