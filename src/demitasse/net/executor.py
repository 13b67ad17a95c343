"""Runs the layers that lead from some values to others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse import memory
from demitasse.memo import Memo
from demitasse.net import parameters
from demitasse.net.folding import Chain, Folded
from demitasse.net.graph import Graph, Node
from demitasse.net.guard import Guard, suit
from demitasse.net.layers.base import BLAMED, Layer, as_tuple, count, named
from demitasse.net.layers.inputs import Input
from demitasse.net.limits import Shape, check_blob
from demitasse.net.rewrite import Rewrite

Watch = Callable[[Node, list[Tensor]], Any]  # Calls a node's layer on its bottoms.
_KEPT = 256
_UNCHECKED_BYTES = 1 << 28


class Step(NamedTuple):
    node: Node
    frees: tuple[int, ...]  # The values that nothing needs after it.


def _steps(nodes: Sequence[Node], given: Collection[int], keep: Collection[int], names: Sequence[str]) -> list[Step]:
    steps, needed = [], set(keep)
    for node in reversed(nodes):
        if wanted := [value for value in node.outputs if value in needed and value not in given]:
            if isinstance(node.layer, Input):
                raise ValueError(f"the input {names[wanted[0]]!r} is missing")
            steps.append(Step(node, tuple({*node.inputs, *node.outputs} - needed)))
            needed.update(node.inputs)
    return steps[::-1]


def _tops(layer: Layer, bottoms: list[Shape], fitting: parameters.Fitting) -> list[Shape]:
    with layer.blamed:
        fitting.add(layer, bottoms)
    if type(layer).shapes is Layer.shapes:  # It finds them by running.
        fitting.finish()
    with layer.blamed:
        tops = list(map(tuple, layer.shapes(*bottoms)))
        if len(tops) != len(layer.top_names):
            raise ValueError(f"it gives {len(tops)} results for {len(layer.top_names)} tops")
        for shape in tops:
            if shape not in bottoms:
                check_blob("its top", shape)
    return tops


def _peak_bytes(steps: Sequence[Step], shapes: Mapping[int, Shape]) -> int:
    sizes, live, peak = {}, 0, 0
    for node, frees in steps:
        sizes.update({value: 0 if node.is_automatic else 4 * count(shapes[value]) for value in node.outputs})
        live += sum(sizes[value] for value in node.outputs)
        peak = max(peak, live)
        live -= sum(sizes.get(value, 0) for value in frees)
    return peak


class _Rewrites(NamedTuple):
    """What has been made from one generation of the weights."""

    generation: int
    plans: Memo[tuple[list[Step], tuple[int, ...]]]
    folded: dict[Chain, Folded]

    @classmethod
    def of(cls, generation: int) -> "_Rewrites":
        return cls(generation, Memo(_KEPT), {})

    def fold(self, chain: Chain) -> Folded:
        return self.folded.get(chain) or self.folded.setdefault(chain, chain.folded())


class Executor:
    """Where no weight needs a gradient, on the CPU, it runs a rewritten plan.

    `is_sealed` promises that the net is at rest and that no one else can reach its weights, which saves checking.
    """

    def __init__(self, graph: Graph, is_sealed: bool = False) -> None:
        self.graph, self.is_sealed = graph, is_sealed
        self._plans, self._checked = Memo[list[Step]](_KEPT), Memo[dict[int, Shape]](_KEPT)
        self._guard: Guard | None = None
        self._rewrites = _Rewrites.of(0)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: plans hold addresses."""
        return Executor, (self.graph, self.is_sealed)

    def forget_weights(self) -> None:
        self._guard, self._rewrites = None, _Rewrites.of(0)

    def _make_plan(self, given: Collection[int], keep: Collection[int]) -> list[Step]:
        return _steps(self.graph.nodes, given, keep, self.graph.names)

    def plan(self, given: tuple[int, ...], keep: tuple[int, ...]) -> list[Step]:
        return self._plans.get((given, keep)) or self._plans.keep((given, keep), self._make_plan(given, keep))

    def shapes(self, given: Mapping[int, Shape], keep: tuple[int, ...]) -> dict[int, Shape]:
        """The shapes of all values on the way. It checks them, and gives weights that have none yet their values."""
        shapes, fitting = dict(given), parameters.Fitting()
        for value, shape in given.items():
            check_blob(f"the input {self.graph.names[value]!r}", shape)
        for (layer, inputs, outputs, _, _), _ in self.plan(tuple(given), keep):
            shapes.update(zip(outputs, _tops(layer, [shapes[value] for value in inputs], fitting), strict=True))
        fitting.finish()
        return shapes

    def _check(self, values: Mapping[int, Tensor], keep: tuple[int, ...]) -> dict[int, Shape]:
        """Refuse what does not fit the net, or would have the system kill the process."""
        shapes = self.shapes({value: tuple(x.shape) for value, x in values.items()}, keep)
        if 4 * sum(map(count, shapes.values())) > _UNCHECKED_BYTES and all(x.is_cpu for x in values.values()):
            peak = _peak_bytes(self.plan(tuple(values), keep), shapes)
            if peak > _UNCHECKED_BYTES and 2 * peak >= (free := memory.free_bytes()):
                raise ValueError(
                    f"this input needs about {peak / 5e8:.1f} GB of memory, but {free / 1e9:.1f} GB is free"
                )
        return shapes

    def checked_shapes(self, given: Mapping[int, Tensor], keep: tuple[int, ...]) -> dict[int, Shape]:
        key = tuple(given), keep, *[x.shape for x in given.values()]
        return self._checked.get(key) or self._checked.keep(key, self._check(given, keep))

    def _can_rewrite(self, given: Mapping[int, Tensor]) -> bool:
        if not suit(given.values()):
            return False
        if self.is_sealed:
            return True
        self._guard = guard = self._guard or Guard([node.layer for node in self.graph.nodes if not node.is_automatic])
        if (allows := guard.allows()) and guard.generation != self._rewrites.generation:
            self._rewrites = _Rewrites.of(guard.generation)
        return allows

    def _rewritten(
        self, given: Mapping[int, Tensor], keep: tuple[int, ...], planar: bool
    ) -> tuple[list[Step], tuple[int, ...]]:
        rewrites, key = self._rewrites, (tuple(given), keep, planar, *[x.ndim for x in given.values()])
        if found := rewrites.plans.get(key):
            return found
        nodes, shapes = [step.node for step in self.plan(tuple(given), keep)], self.checked_shapes(given, keep)
        with torch.inference_mode(False):
            new = Rewrite(nodes, keep, shapes, rewrites.fold, planar)
        return rewrites.plans.keep(key, (_steps(new.nodes, given, new.keep, self.graph.names), new.keep))

    def run(
        self,
        given: Mapping[int, Tensor],
        keep: Sequence[int],
        watch: Watch | None = None,
        fuses: bool = True,
        planar: bool = False,
    ) -> list[Tensor]:
        """The values `keep`, from only the layers that they need: `planar`, or in whichever layout they come."""
        values, keep = dict(given), tuple(keep)
        if torch.compiler.is_compiling():
            steps = self._make_plan(values, keep)
        else:
            self.checked_shapes(values, keep)
            is_rewritten = fuses and self._can_rewrite(values)
            steps, keep = (
                self._rewritten(values, keep, planar) if is_rewritten else (self.plan(tuple(values), keep), keep)
            )
        for node, frees in steps:
            bottoms = [values[value] for value in node.inputs]
            for place in node.detached:
                bottoms[place] = bottoms[place].detach()
            try:
                tops = watch(node, bottoms) if watch else node.layer(*bottoms)
            except BLAMED as error:  # `torch.compile` cannot follow the layer's `blamed`.
                raise named(error, node.layer.layer_name, node.layer.layer_type) from error
            values.update(zip(node.outputs, as_tuple(tops), strict=True))
            for value in frees:
                del values[value]
        return [values[value].contiguous() if planar else values[value] for value in keep]
