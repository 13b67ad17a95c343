"""A run of fused layers, which becomes one `Program` for each size of input."""

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse import backends
from demitasse._support.torch_private import is_plain
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.pool import CPU
from demitasse.backends.program import Program
from demitasse.backends.spec import Spec, dense, is_channels_last, is_dense
from demitasse.net import schedule
from demitasse.net.fusion.fused_layers import FusedLayer
from demitasse.net.fusion.priors import Priors
from demitasse.net.graph import Node
from demitasse.net.layers.base import Layer
from demitasse.net.schedule import Call, Schedule

_CACHED_SIZES = 64


class _Wiring(NamedTuple):
    schedule: Schedule
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    contiguous: Collection[int]

    def run(self, inputs: Sequence[Any], call: Call | None = None) -> list[Any]:
        values = schedule.run(self.schedule, dict(zip(self.inputs, inputs, strict=True)), call)
        return [values[value] for value in self.outputs]


class _Planned(NamedTuple):
    program: Program
    owners: list[Layer]  # The layer that each launch counts as.
    layouts: list[bool] | None  # Whether each input is read channels-last, if any must first be copied.


def _results(plan: Plan, wiring: _Wiring, buffers: Sequence[Buffer]) -> list[Buffer]:
    """A view of an input, or of another result, is copied."""
    arrangement, results = backends.kernels("numba").arrangement, []
    taken: dict[int, Spec | None] = dict.fromkeys(range(plan.input_count))
    for value, y in zip(wiring.outputs, buffers, strict=True):
        y = arrangement.contiguous(plan, y) if value in wiring.contiguous else y
        results.append(y if taken.setdefault(y.number, y.spec) == y.spec else arrangement.copied(plan, y))
    return results


def _plan(wiring: _Wiring, threads: int, *forms: tuple[torch.Size, tuple[int, ...]]) -> _Planned:
    tensors = [torch.empty_strided(*form, device="meta") for form in forms]
    specs = [Spec(tuple(x.shape), torch.float32, is_channels_last(x)) for x in tensors]
    plan, owners = Plan("numba", CPU, specs, is_program=True), list[Layer]()

    def add(node: Node, bottoms: list[Buffer]) -> Any:
        tops = node.layer.forward(*bottoms)
        owners.extend(node.layer.layers[:1] * (len(plan.launches) - len(owners)))
        return tops

    results = _results(plan, wiring, wiring.run(plan.inputs(), add))
    owners += wiring.schedule[-1][0].layer.layers[:1] * (len(plan.launches) - len(owners))
    layouts = [spec.channels_last for spec in specs]
    return _Planned(Program(plan, results), owners, None if all(map(is_dense, tensors, layouts)) else layouts)


class Block(FusedLayer):
    """Where a gradient is needed, its layers run one by one. In a program, the outputs among `contiguous` are so."""

    def __init__(
        self, nodes: Sequence[Node], inputs: tuple[int, ...], outputs: tuple[int, ...], contiguous: Collection[int]
    ) -> None:
        super().__init__(nodes[0].layer.layers)
        self.nodes = nodes
        self._wiring = _Wiring(schedule.leading_to(nodes, inputs, outputs), inputs, outputs, contiguous)
        self._planned = functools.lru_cache(_CACHED_SIZES)(functools.partial(_plan, self._wiring))
        self._latest: tuple[list[Layer], Sequence[int]] = [], []

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        forms = []
        for x in inputs:
            # A layer before the block can give any tensor, such as a Filter's empty one.
            suits_programs = x.dtype is torch.float32 and x.is_cpu and x.numel() and is_plain(x)
            if not suits_programs or (x.requires_grad and torch.is_grad_enabled()):
                return self._wiring.run(inputs)
            forms.append((x.shape, x.stride()))
        program, owners, layouts = self._planned(torch.get_num_threads(), *forms)
        outputs, clock = program.run(list(map(dense, inputs, layouts)) if layouts else inputs)
        self._latest = owners, clock
        return outputs

    def times(self) -> Counter[Layer]:
        """The nanoseconds of each fused layer in the last program that ran."""
        found, (owners, clock) = Counter[Layer](), self._latest
        for layer, (start, end) in zip(owners, pairwise(clock), strict=True):
            found[layer] += end - start
        return found


def _can_be_planned(node: Node) -> bool:
    return isinstance(node.layer, FusedLayer) and not isinstance(node.layer, Priors)


def in_blocks(nodes: Sequence[Node], keep: Collection[int], contiguous: bool) -> list[Node]:
    """With the fused layers in as few blocks as can be. With `contiguous`, that is the layout of the last results."""
    final = {*keep} - {value for node in nodes if not _can_be_planned(node) for value in node.inputs}
    return schedule.grouped(
        nodes, keep, _can_be_planned, functools.partial(Block, contiguous=final if contiguous else ())
    )
