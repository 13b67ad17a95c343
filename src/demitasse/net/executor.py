"""Runs the layers that lead from some values to others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse.memo import Memo
from demitasse.net import plans
from demitasse.net.folding import Chain, Folded
from demitasse.net.graph import Graph, Node
from demitasse.net.guard import Guard, suit
from demitasse.net.layers.base import as_tuple
from demitasse.net.layers.checks import BLAMED, named
from demitasse.net.limits import Shape
from demitasse.net.plans import Plan
from demitasse.net.rewrite import Rewrite

Watch = Callable[[Node, list[Tensor]], Any]  # Calls a node's layer on its bottoms.
_KEPT = 256


class _Rewrites(NamedTuple):
    """What has been made from one generation of the weights."""

    generation: int
    plans: Memo[tuple[Plan, tuple[int, ...]]]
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
        self._plans, self._checked = Memo[Plan](_KEPT), Memo[dict[int, Shape]](_KEPT)
        self._guard: Guard | None = None
        self._rewrites = _Rewrites.of(0)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: plans hold addresses."""
        return Executor, (self.graph, self.is_sealed)

    def forget_weights(self) -> None:
        self._guard, self._rewrites = None, _Rewrites.of(0)

    def _make_plan(self, given: Collection[int], keep: Collection[int]) -> Plan:
        return plans.leading_to(self.graph.nodes, given, keep, self.graph.names)

    def plan(self, given: tuple[int, ...], keep: tuple[int, ...]) -> Plan:
        return self._plans.get((given, keep)) or self._plans.keep((given, keep), self._make_plan(given, keep))

    def shapes(self, given: Mapping[int, Shape], keep: tuple[int, ...]) -> dict[int, Shape]:
        """The shapes of all values on the way. It checks them, and gives weights that have none yet their values."""
        return plans.shapes(self.plan(tuple(given), keep), given, self.graph.names)

    def checked_shapes(self, given: Mapping[int, Tensor], keep: tuple[int, ...]) -> dict[int, Shape]:
        key = tuple(given), keep, *[x.shape for x in given.values()]
        if found := self._checked.get(key):
            return found
        shapes = self.shapes({value: tuple(x.shape) for value, x in given.items()}, keep)
        if all(x.is_cpu for x in given.values()):
            plans.check_memory(self.plan(tuple(given), keep), shapes)
        return self._checked.keep(key, shapes)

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
    ) -> tuple[Plan, tuple[int, ...]]:
        rewrites, key = self._rewrites, (tuple(given), keep, planar, *[x.ndim for x in given.values()])
        if found := rewrites.plans.get(key):
            return found
        nodes, shapes = [node for node, _ in self.plan(tuple(given), keep)], self.checked_shapes(given, keep)
        with torch.inference_mode(False):
            new = Rewrite(nodes, keep, shapes, rewrites.fold, planar)
        return rewrites.plans.keep(key, (plans.leading_to(new.nodes, given, new.keep, self.graph.names), new.keep))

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
            if fuses and self._can_rewrite(values):
                steps, keep = self._rewritten(values, keep, planar)
            else:
                steps = self.plan(tuple(values), keep)
        for node, frees in steps:
            bottoms = [values[value] for value in node.inputs]
            for place in node.detached:
                bottoms[place] = bottoms[place].detach()
            try:
                tops = watch(node, bottoms) if watch else node.layer(*bottoms)
            except BLAMED as error:
                raise named(error, node.layer.layer_name, node.layer.layer_type) from error
            values.update(zip(node.outputs, as_tuple(tops), strict=True))
            for value in frees:
                del values[value]
        return [values[value].contiguous() if planar else values[value] for value in keep]
