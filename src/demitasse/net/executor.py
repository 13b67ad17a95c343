"""Runs the layers that lead from some values to others. Any number of threads may call one executor."""

import functools
import threading
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.net import schedule, shapes
from demitasse.net.fusion.guard import Guard, can_fuse
from demitasse.net.fusion.schedules import FusedSchedule, FusedSchedules
from demitasse.net.graph import Graph, Node
from demitasse.net.layers.inputs import Input
from demitasse.net.limits import Shape
from demitasse.net.replacement import Replacement
from demitasse.net.schedule import Call, Schedule, Values
from demitasse.net.shapes import Checked
from demitasse.ops.nets.outliers import has_outlier

_CACHED = 256
_needs_gradient = attrgetter("requires_grad")


def _schedule(graph: Graph, given: Values, keep: Values) -> Schedule:
    nodes = schedule.leading_to(graph.nodes, given, keep)
    for node, unneeded in nodes:
        if isinstance(node.layer, Input):
            missing = next(value for value in node.outputs if value not in given and value not in unneeded)
            raise InputError(f"the input {graph.names[missing]!r} is missing")
    return nodes


def _stages(graph: Graph, given: Values, keep: Values) -> Schedule:
    """The replaced layers, and between them nodes without a layer, each of which stands for a run of the others."""
    nodes = [node for node, _ in _schedule(graph, given, keep)]
    stages = schedule.grouped(nodes, keep, lambda node: not isinstance(node.layer, Replacement), lambda *_: None)
    return schedule.leading_to(stages, given, keep)


def _would_be_spoiled(fused: FusedSchedule, inputs: Collection[Tensor]) -> bool:
    # With a gradient, any 3×3 convolution is Winograd's.
    if not (fused.mixes_windows or any(map(_needs_gradient, inputs))):
        return False
    # Rows such as a detector's `im_info` hold numbers of very different sizes, and are no pictures.
    return any(x.ndim > 2 and has_outlier(x) for x in inputs)


class Executor:
    """Where no weight needs a gradient, on the CPU, it runs the layers fused.

    `weights_are_private` promises that no layer trains or has a hook and that no one else can reach the weights, which
    saves checking them on each call. `is_backbone` is for style transfer, whose inputs have no outliers and which
    plans its memory itself: nothing is refused, and the fused layers run one by one on the pool's blocks. `in_int16`
    is for the products of the fused convolutions.
    """

    def __init__(
        self, graph: Graph, weights_are_private: bool = False, is_backbone: bool = False, in_int16: bool = False
    ) -> None:
        self.in_int16 = in_int16
        self.graph, self.weights_are_private, self._is_backbone = graph, weights_are_private, is_backbone
        self._has_replacements = any(isinstance(node.layer, Replacement) for node in graph.nodes)
        # The caches do not refer to the executor, so that a net's memory is freed with its last reference.
        self.schedule = find_schedule = functools.lru_cache(_CACHED)(functools.partial(_schedule, graph))
        self._stages = functools.lru_cache(_CACHED)(functools.partial(_stages, graph))
        self._lock = lock = threading.RLock()  # A check can fill weights.

        @functools.lru_cache(_CACHED)
        def check(given: Values, keep: Values, on_cpu: bool, *sizes: torch.Size) -> Checked:
            nodes = find_schedule(given, keep)
            with lock:
                found = shapes.infer(nodes, dict(zip(given, map(tuple, sizes), strict=True)), graph.names)
            if on_cpu and not is_backbone:
                shapes.check_memory(nodes, found)
            return Checked(given, keep, nodes, found)

        self._check = check
        self.forget_weights()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: programs hold addresses."""
        return Executor, (self.graph, self.weights_are_private, self._is_backbone, self.in_int16)

    def use_int16(self, in_int16: bool) -> None:
        if in_int16 != self.in_int16:
            self.in_int16 = in_int16
            self.forget_weights()

    def forget_weights(self) -> None:
        """Drop all that was folded and packed from them."""
        self._guard: Guard | None = None
        self._fused = FusedSchedules(self.graph, not self._is_backbone, self.in_int16)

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

    def _for_current_weights(self) -> FusedSchedules | None:
        if (guard := self._guard) is None:
            layers = [node.layer for node in self.graph.nodes if not node.is_automatic]
            self._guard = guard = Guard([layer for layer in layers if not isinstance(layer, Replacement)])
        if (fingerprint := guard.fingerprint()) is None:
            return None
        if fingerprint != (fused := self._fused).fingerprint:
            self._fused = fused = FusedSchedules(self.graph, not self._is_backbone, self.in_int16, fingerprint)
        return fused

    def fused(self, given: Mapping[int, Tensor], checked: Checked, contiguous: bool = False) -> FusedSchedule | None:
        """What runs in the place of a call's layers, if anything can."""
        if not can_fuse(given.values()):
            return None
        if (schedules := self._fused if self.weights_are_private else self._for_current_weights()) is None:
            return None
        fused = schedules.for_call(checked, contiguous)
        return None if not self._is_backbone and _would_be_spoiled(fused, given.values()) else fused

    def _run(
        self, values: dict[int, Tensor], keep: Values, call: Call | None, fuses: bool, contiguous: bool
    ) -> list[Tensor]:
        checked = self.check(values, keep)
        nodes = checked.schedule
        if fuses and (fused := self.fused(values, checked, contiguous)):
            nodes, keep, _ = fused
        schedule.run(nodes, values, call)
        return [values[value].contiguous() if contiguous else values[value] for value in keep]

    def run(
        self,
        given: Mapping[int, Tensor],
        keep: Sequence[int],
        call: Call | None = None,
        fuses: bool = True,
        contiguous: bool = False,
    ) -> list[Tensor]:
        """The values `keep`, from only the layers that they need: `contiguous`, or in whichever layout they come."""
        values, keep = dict(given), tuple(keep)
        if torch.compiler.is_compiling():
            schedule.run(_schedule(self.graph, tuple(values), keep), values)
        elif self._has_replacements:
            # A replaced layer's shapes are known only once it has run, so each stage is checked when its turn comes.
            def run_stage(node: Node, bottoms: list[Tensor]) -> Any:
                if node.layer:
                    return node.layer(*bottoms)
                return self._run(dict(zip(node.inputs, bottoms, strict=True)), node.outputs, call, fuses, contiguous)

            schedule.run(self._stages(tuple(values), keep), values, run_stage)
        else:
            return self._run(values, keep, call, fuses, contiguous)
        return [values[value].contiguous() if contiguous else values[value] for value in keep]
