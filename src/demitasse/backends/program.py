"""Kernel launches with their temporaries laid out in one block of memory, so that running them takes little Python."""

from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.geometry import round_up
from demitasse.backends.layout import Spec

_CPU = torch.device("cpu")


class Buffer(NamedTuple):
    number: int
    spec: Spec


class Program:
    """Make the inputs, add the launches, and `finish`. It can then be run from several threads at once."""

    def __init__(self, inputs: Sequence[Spec]) -> None:
        self.inputs = [Buffer(number, spec) for number, spec in enumerate(inputs)]
        self._specs = list(inputs)
        self.launches: list[tuple[Callable[..., None], list[int]]] = []

    def new(self, shape: tuple[int, ...], interleaved: bool = True) -> Buffer:
        """Of float32."""
        self._specs.append(Spec(shape, torch.float32, interleaved))
        return Buffer(len(self._specs) - 1, self._specs[-1])

    def add(self, run: Callable[..., None], *buffers: Buffer) -> None:
        """`run` takes their addresses."""
        self.launches.append((run, [buffer.number for buffer in buffers]))

    def finish(self, outputs: Sequence[Buffer]) -> None:
        """Each temporary takes the first gap among those that are alive."""
        self._outputs = [buffer.number for buffer in outputs]
        self._allocators = {number: pool.allocator(spec, None, _CPU) for number, spec in outputs}
        last_uses = {number: index for index, (_, numbers) in enumerate(self.launches) for number in numbers}
        self._offsets, self._size = [0] * len(self._specs), 0
        alive: dict[int, tuple[int, int]] = {}
        for index, (_, numbers) in enumerate(self.launches):
            for number in numbers:
                if number >= len(self.inputs) and number not in self._allocators and number not in alive:
                    size, at = round_up(4 * self._specs[number].size, 64), 0
                    for start, end in sorted(alive.values()):
                        at = end if at + size > start else at
                    self._offsets[number], alive[number], self._size = at, (at, at + size), max(self._size, at + size)
            alive = {number: span for number, span in alive.items() if last_uses[number] > index}

    def run(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
        """The outputs, and the clock before each launch and after the last."""
        memory = pool.borrow(self._size + 64)
        base = memory.ctypes.data
        addresses = [x.data_ptr() for x in inputs] + [base + offset for offset in self._offsets[len(inputs) :]]
        results = {number: allocate(inputs[0]) for number, allocate in self._allocators.items()}
        for number, y in results.items():
            addresses[number] = y.data_ptr()
        clock, address = [perf_counter_ns()], addresses.__getitem__
        for run, numbers in self.launches:
            run(*map(address, numbers))
            clock.append(perf_counter_ns())
        return [results[number] for number in self._outputs], clock
