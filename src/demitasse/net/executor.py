"""Runs the layers that lead from some values to others. Any number of threads may call one executor."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from demitasse.net import schedule, shapes
from demitasse.net.folding import Chain
from demitasse.net.graph import Graph, Node
from demitasse.net.guard import Guard, can_fuse
from demitasse.net.layers.inputs import Input
from demitasse.net.layers.replacement import Replacement
from demitasse.net.limits import Shape
from demitasse.net.rewrite import Rewrite
from demitasse.net.schedule import Call, Schedule

Values = tuple[int, ...]
_CACHED = 256


@dataclass(frozen=True, eq=False)
class Checked:
    """A kind of call, whose shapes have been found to fit."""

    given: Values
    keep: Values
    schedule: Schedule
    shapes: dict[int, Shape]


class _Rewrites:
    """What has been made from one state of the weights."""

    def __init__(self, fingerprint: object) -> None:
        self.fingerprint, fold, made = fingerprint, functools.cache(Chain.folded), {}

        def rewritten(checked: Checked, planar: bool) -> tuple[Schedule, Values]:
            traits = [(len(shape), shape[1:2] if len(shape) == 4 else ()) for shape in checked.shapes.values()]
            if (key := (checked.given, checked.keep, planar, *traits)) not in made:
                with torch.inference_mode(False):
                    new = Rewrite([node for node, _ in checked.schedule], checked.keep, checked.shapes, fold, planar)
                made[key] = schedule.leading_to(new.nodes, checked.given, new.keep), new.keep
            return made[key]

        self.schedule = functools.lru_cache(_CACHED)(rewritten)


def _schedule(graph: Graph, given: Values, keep: Values) -> Schedule:
    nodes = schedule.leading_to(graph.nodes, given, keep)
    for node, unneeded in nodes:
        if isinstance(node.layer, Input):
            missing = next(value for value in node.outputs if value not in given and value not in unneeded)
            raise ValueError(f"the input {graph.names[missing]!r} is missing")
    return nodes


def _stages(graph: Graph, given: Values, keep: Values) -> Schedule:
    """The replaced layers, and between them nodes without a layer, each of which stands for a run of the others."""
    nodes = [node for node, _ in _schedule(graph, given, keep)]
    stages = schedule.grouped(nodes, keep, lambda node: not isinstance(node.layer, Replacement), lambda *_: None)
    return schedule.leading_to(stages, given, keep)


class Executor:
    """Where no weight needs a gradient, on the CPU, it runs the layers fused.

    `weights_are_private` promises that no layer trains or has a hook and that no one else can reach the weights, which
    saves checking them on each call.
    """

    def __init__(self, graph: Graph, weights_are_private: bool = False) -> None:
        self.graph, self.weights_are_private = graph, weights_are_private
        self._has_replacements = any(isinstance(node.layer, Replacement) for node in graph.nodes)
        # These caches do not refer to the executor, so that a net's memory is freed with its last reference.
        self.schedule: Callable[[Values, Values], Schedule]
        self.schedule = find_schedule = functools.lru_cache(_CACHED)(functools.partial(_schedule, graph))
        self._stages = functools.lru_cache(_CACHED)(functools.partial(_stages, graph))
        self._lock = lock = threading.RLock()  # A check can fill weights.

        def check(given: Values, keep: Values, on_cpu: bool, *sizes: torch.Size) -> Checked:
            nodes = find_schedule(given, keep)
            with lock:
                found = shapes.infer(nodes, dict(zip(given, map(tuple, sizes), strict=True)), graph.names)
            if on_cpu:
                shapes.check_memory(nodes, found)
            return Checked(given, keep, nodes, found)

        self._check = functools.lru_cache(_CACHED)(check)
        self.forget_weights()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: programs hold addresses."""
        return Executor, (self.graph, self.weights_are_private)

    def forget_weights(self) -> None:
        self._guard: Guard | None = None
        self._rewrites = _Rewrites(None)

    def shapes(self, given: Mapping[int, Shape], keep: Values) -> dict[int, Shape]:
        """The shapes of all values on the way. It checks them, and fills the weights that have no values yet."""
        with self._lock:
            return shapes.infer(self.schedule(tuple(given), keep), given, self.graph.names)

    def check(self, given: Mapping[int, Tensor], keep: Values) -> Checked:
        on_cpu, sizes = True, []
        for x in given.values():
            on_cpu &= x.is_cpu
            sizes.append(x.shape)
        return self._check(tuple(given), keep, on_cpu, *sizes)

    def _current_rewrites(self) -> _Rewrites | None:
        rewrites = self._rewrites
        if self.weights_are_private:
            return rewrites
        if (guard := self._guard) is None:
            nodes = (
                node for node in self.graph.nodes if not (node.is_automatic or isinstance(node.layer, Replacement))
            )
            self._guard = guard = Guard([node.layer for node in nodes])
        if (fingerprint := guard.fingerprint()) is None:
            return None
        if fingerprint != rewrites.fingerprint:
            self._rewrites = rewrites = _Rewrites(fingerprint)
        return rewrites

    def _run(
        self, values: dict[int, Tensor], keep: Values, call: Call | None, fuses: bool, planar: bool
    ) -> list[Tensor]:
        checked = self.check(values, keep)
        nodes = checked.schedule
        if fuses and can_fuse(values.values()) and (rewrites := self._current_rewrites()):
            nodes, keep = rewrites.schedule(checked, planar)
        schedule.run(nodes, values, call)
        return [values[value].contiguous() if planar else values[value] for value in keep]

    def run(
        self,
        given: Mapping[int, Tensor],
        keep: Sequence[int],
        call: Call | None = None,
        fuses: bool = True,
        planar: bool = False,
    ) -> list[Tensor]:
        """The values `keep`, from only the layers that they need: `planar`, or in whichever layout they come."""
        values, keep = dict(given), tuple(keep)
        if torch.compiler.is_compiling():
            schedule.run(_schedule(self.graph, tuple(values), keep), values)
        elif self._has_replacements:
            # A replaced layer's shapes are known only once it has run, so each stage is checked when its turn comes.
            def run_stage(node: Node, bottoms: list[Tensor]) -> Any:
                if node.layer:
                    return node.layer(*bottoms)
                return self._run(dict(zip(node.inputs, bottoms, strict=True)), node.outputs, call, fuses, planar)

            schedule.run(self._stages(tuple(values), keep), values, run_stage)
        else:
            return self._run(values, keep, call, fuses, planar)
        return [values[value].contiguous() if planar else values[value] for value in keep]
