"""Kernel launches with their temporaries laid out in one block of memory, so that one call runs them all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse import backends
from demitasse.backends import pool
from demitasse.backends.geometry import round_up
from demitasse.backends.layout import Spec

_CONSTANT, _TEMPORARY, _GIVEN = range(3)  # Which of a call's addresses a place counts from; see `numba/sequence.py`.


class Buffer(NamedTuple):
    number: int
    spec: Spec


class Program:
    """Make the inputs, add the launches, and `finish`. It can then be run from several threads at once."""

    def __init__(self, inputs: Sequence[Spec]) -> None:
        self.inputs = [Buffer(number, spec) for number, spec in enumerate(inputs)]
        self.launches: list[tuple[Any, list[int]]] = []
        self.copies: dict[object, Buffer] = {}  # For those who add launches: what has been rearranged already.
        self._places = [(_GIVEN + number, 0) for number in range(len(inputs))]
        self._constants: list[Tensor] = []  # A program owns what it points to.
        self._sizes: dict[int, int] = {}  # Of the buffers that have no place yet.

    def new(self, shape: tuple[int, ...], interleaved: bool = True) -> Buffer:
        """Of float32."""
        number, spec = len(self._places), Spec(shape, torch.float32, interleaved)
        if not (size := spec.size):
            raise NotImplementedError("the kernels take no empty tensor")
        self._sizes[number] = round_up(4 * size, 64)
        self._places.append((_TEMPORARY, 0))
        return Buffer(number, spec)

    def _constant(self, x: Tensor) -> int:
        self._constants.append(x)
        self._places.append((_CONSTANT, x.data_ptr()))
        return len(self._places) - 1

    def add(self, launch: Any, *tensors: Buffer | Tensor) -> None:
        self.launches.append((launch, [x[0] if isinstance(x, tuple) else self._constant(x) for x in tensors]))

    def _lay_out(self) -> int:
        """Each temporary takes the first gap among those that are alive. Gives the bytes of all."""
        last_uses = {number: index for index, (_, numbers) in enumerate(self.launches) for number in numbers}
        alive: list[tuple[int, int, int]] = []  # The start, the end and the last use of each.
        total = 0
        for index, (_, numbers) in enumerate(self.launches):
            for number in numbers:
                if size := self._sizes.pop(number, 0):
                    at, alive = 0, [span for span in sorted(alive) if span[2] >= index]
                    for start, end, _ in alive:
                        at = end if at + size > start else at
                    self._places[number], total = (_TEMPORARY, at), max(total, at + size)
                    alive.append((at, at + size, last_uses[number]))
        return total

    def finish(self, outputs: Sequence[Buffer]) -> None:
        distinct = list(dict.fromkeys(outputs))
        self._outputs = list(map(distinct.index, outputs))
        self._allocators = [pool.allocator(spec, None, pool.CPU) for _, spec in distinct]
        for index, (number, _) in enumerate(distinct, _GIVEN + len(self.inputs)):
            self._places[number] = index, 0
            del self._sizes[number]
        size, places = self._lay_out(), (part for place in self._places for part in place)
        self._script = backends.kernels("numba", "sequence").Script(self.launches, places, size)
        self.launches, self.copies, self._places = [], {}, []

    def run(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[int]]:
        """The outputs, and the clock before each launch and after the last."""
        results = [allocate(inputs[0]) for allocate in self._allocators]
        clock = self._script.run(map(Tensor.data_ptr, (*inputs, *results)))
        return [results[index] for index in self._outputs], clock
