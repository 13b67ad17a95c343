"""A plan: a list of launches, and the buffers that they read and write. It runs at once, or becomes a `Program`."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.spec import Spec

Launch = Callable[..., object]  # A kernel with its sizes and settings bound. It takes tensors, and fills some of them.


def freeze(x: Tensor) -> Tensor:
    """`x`, marked as never changing, so that the copies that kernels pack from it are kept for as long as it lives."""
    frozen, source = x.detach(), x.detach()  # The cache must not refer to its owner.
    vars(frozen)["packed_copies"] = functools.cache(lambda pack, *arguments: freeze(pack(source, *arguments)))
    return frozen


def _packed(pack: Callable[..., Tensor], arguments: tuple[Any, ...], x: Tensor) -> Tensor:
    cache = vars(x).get("packed_copies")
    return cache(pack, *arguments) if cache else pack(x.detach(), *arguments)


class Buffer:
    """Stands for a tensor that exists only while its plan runs. Buffers with one `number` share their memory."""

    __slots__ = "channels_last", "dtype", "number", "plan", "shape", "spec"

    def __init__(self, plan: "Plan", number: int, spec: Spec) -> None:
        self.plan, self.number, self.spec = plan, number, spec
        self.shape, self.dtype, self.channels_last = spec

    def viewed(self, shape: tuple[int, ...], channels_last: bool) -> "Buffer":
        return Buffer(self.plan, self.number, Spec(shape, self.dtype, channels_last))


Operand = Buffer | Tensor  # A tensor is a constant, which the plan keeps.


class Derived(NamedTuple):
    """A tensor that is made from an earlier one, before the launches."""

    make: Callable[[Tensor], Tensor]
    source: int


class Plan:
    """Launches are added in their order. The first of `sources` are the inputs, where None is one that is left out."""

    def __init__(self, backend: str, device: torch.device, inputs: Sequence[Spec | None], is_program: bool = False):
        self.backend, self.device, self.is_program = backend, device, is_program
        self.sources: list[Spec | Tensor | Derived | None] = list(inputs)  # By their buffers' numbers.
        self.launches: list[tuple[Launch, list[int]]] = []
        self.copies: dict[object, int] = {}  # The buffers that hold another in a new layout, which launches share.
        self.input_count = len(inputs)

    def inputs(self) -> list[Any]:
        specs = self.sources[: self.input_count]
        return [Buffer(self, number, spec) if isinstance(spec, Spec) else None for number, spec in enumerate(specs)]

    def _number(self, source: Spec | Tensor | Derived) -> int:
        self.sources.append(source)
        return len(self.sources) - 1

    def new(self, spec: Spec) -> Buffer:
        return Buffer(self, self._number(spec), spec)

    def temporary(self, size: int, dtype: torch.dtype) -> Buffer:
        """Flat memory, through which one launch feeds the next."""
        return self.new(Spec((size,), dtype, False))

    def derive(self, x: Buffer, make: Callable[[Tensor], Tensor]) -> Buffer:
        """`make(x)`, for an input or for what is derived from one. Not in a program."""
        return Buffer(self, self._number(Derived(make, x.number)), x.spec)

    def packed(self, weights: Operand, pack: Callable[..., Tensor], *arguments: Any) -> Operand:
        """`pack(weights, *arguments)`: made once if the weights are frozen, and else on each run."""
        if isinstance(weights, Buffer):
            return self.derive(weights, functools.partial(_packed, pack, arguments))
        return _packed(pack, arguments, weights)

    def add(self, launch: Launch, *operands: Operand) -> None:
        self.launches.append((launch, [x.number if isinstance(x, Buffer) else self._number(x) for x in operands]))

    def _result_numbers(self, results: Sequence[Buffer]) -> list[int]:
        """A result that is a view, or that is given twice, is a tensor of its own over the same memory."""
        numbers: dict[int, None] = {}
        for y in results:
            if y.number in numbers or y.number < self.input_count or y.spec != self.sources[y.number]:
                y = self.derive(y, functools.partial(_alias, y.shape, y.spec.strides))
            numbers[y.number] = None
        return list(numbers)

    def _maker(self, source: Any, models: dict[Spec, int]) -> tuple[Callable[[Tensor], Tensor], int]:
        """A function that makes a buffer, and the earlier one that it takes. A tensor like an input is made soonest."""
        if isinstance(source, Spec):
            if source in models:
                return pool.like_allocator(source, self.device), models[source]
            return pool.allocator(source, self.device), 0
        return source if isinstance(source, Derived) else (lambda _: source, 0)

    def runner(self, results: Sequence[Buffer], dense: Sequence[Buffer | None]) -> Callable[[Sequence[Any]], Any]:
        """A function from the inputs to the results: a tensor if there is one, and else a tuple.

        `dense` are the inputs, or copies of those that have gaps.
        """
        wanted = self._result_numbers(results)
        models = {x.spec: x.number for x in reversed(dense) if x and x.number < self.input_count}
        makers = [self._maker(source, models) for source in self.sources[self.input_count :]]
        # A bound method is called sooner than an object.
        launches = [(launch.__call__, _picker(numbers)) for launch, numbers in self.launches]  # type: ignore[operator]
        if len(makers) == len(launches) == 1 and wanted == [self.input_count] and makers[0][1] == 0:
            return _single_runner(makers[0][0], *launches[0])
        pick_results = itemgetter(*wanted)

        def run(inputs: Sequence[Any]) -> Any:
            tensors = [*inputs]
            for make, source in makers:
                tensors.append(make(tensors[source]))
            for launch, pick in launches:
                launch(*pick(tensors))
            return pick_results(tensors)

        return run


def _single_runner(allocate: Callable[[Tensor], Tensor], launch: Launch, pick: Any) -> Callable[[Any], Tensor]:
    """For one launch and one result, as in most calls of a layer. The loops would add a tenth to a small one."""

    def run(inputs: Sequence[Any]) -> Tensor:
        launch(*pick((*inputs, y := allocate(inputs[0]))))
        return y

    return run


def _alias(shape: tuple[int, ...], strides: list[int], x: Tensor) -> Tensor:
    return x.as_strided(shape, strides).detach()


def _picker(numbers: list[int]) -> Callable[[Sequence[Any]], Any]:
    return itemgetter(*numbers) if len(numbers) > 1 else itemgetter(slice(numbers[0], numbers[0] + 1))
