"""Kernel launches with their temporaries laid out in one block of memory, so that running them takes little Python."""

from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.geometry import round_up
from demitasse.backends.layout import Spec

_ALIGNMENT = 64


class Buffer(NamedTuple):
    number: int
    spec: Spec


class Program:
    """Make the inputs, add the launches, and `finish`. It can then be run from several threads at once."""

    def __init__(self, inputs: Sequence[Spec]) -> None:
        self.inputs = [Buffer(number, spec) for number, spec in enumerate(inputs)]
        self.launches: list[tuple[Callable[..., None], list[int], tuple[int, ...]]] = []
        self.copies: dict[object, Buffer] = {}  # For those who add launches: what has been rearranged already.
        self._sizes = [0] * len(inputs)

    def new(self, shape: tuple[int, ...], interleaved: bool = True) -> Buffer:
        """Of float32."""
        spec = Spec(shape, torch.float32, interleaved)
        if not (size := spec.size):
            raise NotImplementedError("the kernels take no empty tensor")
        self._sizes.append(round_up(4 * size, _ALIGNMENT))
        return Buffer(len(self._sizes) - 1, spec)

    def add(self, run: Callable[..., None], buffers: Sequence[Buffer], *constants: Tensor) -> None:
        """`run` takes the addresses of both. The constants must outlive the program."""
        self.launches.append((run, [buffer[0] for buffer in buffers], tuple(map(Tensor.data_ptr, constants))))

    def finish(self, outputs: Sequence[Buffer]) -> None:
        """Each temporary takes the first gap among those that are alive."""
        self._outputs = [buffer.number for buffer in outputs]
        self._allocators = {number: pool.allocator(spec, None, pool.CPU) for number, spec in outputs}
        last_uses = {number: index for index, launch in enumerate(self.launches) for number in launch[1]}
        self._offsets, self._size = [0] * len(self._sizes), 0
        placed = {*range(len(self.inputs)), *self._outputs}
        alive: list[tuple[int, int, int]] = []  # The start, the end and the last use of each.
        for index, (_, numbers, _) in enumerate(self.launches):
            for number in numbers:
                if number not in placed:
                    size, at, alive = self._sizes[number], 0, [span for span in sorted(alive) if span[2] >= index]
                    for start, end, _ in alive:
                        at = end if at + size > start else at
                    self._offsets[number], self._size = at, max(self._size, at + size)
                    alive.append((at, at + size, last_uses[number]))
                    placed.add(number)
        self.copies.clear()

    def run(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
        """The outputs, and the clock before each launch and after the last."""
        _memory, base = _temporaries.at_least(self._size + _ALIGNMENT)
        addresses = [base + offset for offset in self._offsets]
        addresses[: len(inputs)] = map(Tensor.data_ptr, inputs)
        results = {}
        for number, allocate in self._allocators.items():
            results[number] = y = allocate(inputs[0])
            addresses[number] = y.data_ptr()
        clock, address = [perf_counter_ns()], addresses.__getitem__
        for run, numbers, constants in self.launches:
            run(*map(address, numbers), *constants)
            clock.append(perf_counter_ns())
        return [results[number] for number in self._outputs], clock


_temporaries = pool.Workspace()
