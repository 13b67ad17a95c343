"""A plan of CPU launches with its temporaries laid out in one block of memory, so that one call runs them all."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.geometry import round_up
from demitasse.backends.plan import Buffer, Plan

_CONSTANT, _TEMPORARY, _GIVEN = range(3)  # Which of a call's addresses a place counts from; see `runtime/script.py`.


class _Arena:
    """Hands out ranges of bytes, each from the first gap that is large enough."""

    def __init__(self) -> None:
        self.size = self._top = 0
        self._gaps: list[tuple[int, int]] = []  # Their starts and ends, in order, below `_top`.

    def take(self, size: int) -> int:
        for index, (start, end) in enumerate(self._gaps):
            if start + size <= end:
                self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
                return start
        start, self._top = self._top, self._top + size
        self.size = max(self.size, self._top)
        return start

    def release(self, start: int, end: int) -> None:
        index = bisect.bisect(self._gaps, (start, end))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        if end == self._top:
            self._top = start
        else:
            self._gaps.insert(index, (start, end))


def _lay_out(plan: Plan, places: dict[int, tuple[int, int]]) -> int:
    """Give a place to each buffer that has none, from its first use to its last. Gives the bytes of all."""
    last_uses = {number: index for index, (_, numbers) in enumerate(plan.launches) for number in numbers}
    arena, ending = _Arena(), defaultdict(list)
    for index, (_, numbers) in enumerate(plan.launches):
        for number in numbers:
            if number in places:
                continue
            spec: Any = plan.sources[number]
            size = round_up(spec.size * spec.dtype.itemsize, 64)
            places[number] = _TEMPORARY, (start := arena.take(size))
            ending[last_uses[number]].append((start, start + size))
        for start, end in ending.pop(index, ()):
            arena.release(start, end)
    return arena.size


class Program:
    """It owns all that it points to and never changes, so any number of threads can run it at once.

    Results that share memory must be alike, and none may be an input.
    """

    def __init__(self, plan: Plan, results: Sequence[Buffer]) -> None:
        from demitasse.backends.numba.runtime.script import Script

        specs = {y.number: y.spec for y in results}
        places = {number: (index, 0) for index, number in enumerate([*range(plan.input_count), *specs], _GIVEN)}
        self._results = [places[y.number][0] - _GIVEN - plan.input_count for y in results]
        self._allocators = [pool.allocator(spec, plan.device) for spec in specs.values()]
        self._constants = {number: x for number, x in enumerate(plan.sources) if isinstance(x, Tensor)}
        places |= {number: (_CONSTANT, x.data_ptr()) for number, x in self._constants.items()}
        size = _lay_out(plan, places)
        table = chain.from_iterable(map(places.get, range(len(plan.sources)), repeat((_CONSTANT, 0))))
        self._script = Script(plan.launches, table, size)

    def run(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[int]]:
        """The results for dense inputs, and the clock before each launch and after the last."""
        results = [allocate(inputs[0]) for allocate in self._allocators]
        clock = self._script.run(map(Tensor.data_ptr, (*inputs, *results)))
        return [results[index] for index in self._results], clock
