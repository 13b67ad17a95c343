"""Runs of fused steps, each called as one layer would be."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from demitasse.backends import layout
from demitasse.backends.layout import Spec
from demitasse.backends.program import Buffer, Program
from demitasse.memo import Memo
from demitasse.net import schedule
from demitasse.net.graph import Node
from demitasse.net.layers.base import Layer
from demitasse.net.steps import Step
from demitasse.ops.inference import arrangement

_KEPT_SHAPES = 64


class _Named:
    def __init__(self, layer: Layer) -> None:
        self.layer, self.layer_name, self.layer_type = layer, layer.layer_name, layer.layer_type

    def forward(self, *inputs: Tensor) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: Tensor) -> Any:
        return self.forward(*inputs)


class Priors(_Named):
    """A Concat of PriorBox layers, computed once for each size. It takes the bottoms of all."""

    def __init__(self, concat: Layer, boxes: Sequence[Layer]) -> None:
        super().__init__(concat)
        self._boxes = boxes
        self._latest: tuple[object, Tensor] | None = None

    def forward(self, *inputs: Tensor) -> Tensor:
        key, latest = [x.shape for x in inputs], self._latest
        if latest is None or latest[0] != key:
            with torch.inference_mode(False):
                parts = [box(*inputs[2 * n : 2 * n + 2]) for n, box in enumerate(self._boxes)]
                self._latest = latest = key, self.layer(*parts)
        return latest[1]


class _Planned(NamedTuple):
    program: Program
    owners: list[Layer]  # The layer that each launch counts as.
    is_dense: bool  # Whether the inputs are so already.


class Block(_Named):
    """It becomes a program for each size of input. Where a gradient is needed, its steps run one by one.

    The outputs that are `planar` are so when it runs as a program.
    """

    def __init__(
        self, nodes: Sequence[Node], inputs: Sequence[int], outputs: Sequence[int], planar: Collection[int]
    ) -> None:
        super().__init__(nodes[0].layer.layer)
        self.nodes, self._inputs, self._outputs, self._planar = nodes, inputs, outputs, planar
        self._last_uses = {value: node for node in nodes for value in node.inputs if value not in outputs}
        self._planned = Memo[_Planned | Literal[False]](_KEPT_SHAPES)
        self._latest: tuple[list[Layer], Sequence[int]] = [], []

    def _results(self, program: Program, buffers: Mapping[int, Buffer]) -> Iterator[Buffer]:
        """A view of an input, or of another output, is copied."""
        taken: dict[int, Buffer | None] = dict.fromkeys(range(len(program.inputs)))
        for value in self._outputs:
            y = arrangement.planar(program, buffers[value]) if value in self._planar else buffers[value]
            yield y if taken.setdefault(y.number, y) == y else arrangement.copied(program, y)

    def _plan(self, inputs: Sequence[Tensor]) -> _Planned | Literal[False]:
        if not all(x.numel() and x.dtype is torch.float32 for x in inputs):
            return False
        specs = [Spec(tuple(x.shape), x.dtype, layout.is_interleaved(x)) for x in inputs]
        program, owners = Program(specs), list[Layer]()
        buffers = dict(zip(self._inputs, program.inputs, strict=True))
        try:
            for step, bottoms, tops, _, _ in self.nodes:
                buffers.update(zip(tops, step.add_to(program, *map(buffers.get, bottoms)), strict=True))
                owners += [step.layer] * (len(program.launches) - len(owners))
        except NotImplementedError:
            return False
        results = list(self._results(program, buffers))
        owners += [step.layer] * (len(program.launches) - len(owners))
        program.finish(results)
        return _Planned(program, owners, all(map(layout.is_dense, inputs, (spec.interleaved for spec in specs))))

    def _recorded(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for node in self.nodes:
            values.update(zip(node.outputs, node.layer.recorded(*map(values.get, node.inputs)), strict=True))
            for value in {value for value in node.inputs if self._last_uses.get(value) is node}:
                del values[value]
        return [values[value] for value in self._outputs]

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
            return self._recorded(inputs)
        key = torch.get_num_threads(), *[(x.shape, x.stride(), x.dtype) for x in inputs]
        if (planned := self._planned.get(key)) is None:
            planned = self._planned.keep(key, self._plan(inputs))
        if not planned:
            return self._recorded(inputs)
        program, owners, is_dense = planned
        if not is_dense:
            inputs = tuple(layout.dense(x, own.spec.interleaved) for x, own in zip(inputs, program.inputs, strict=True))
        outputs, clock = program.run(inputs)
        self._latest = owners, clock
        return outputs

    def times(self) -> Counter[Layer]:
        """The nanoseconds of each step in the last call."""
        found: Counter[Layer] = Counter()
        for layer, (start, end) in zip(self._latest[0], pairwise(self._latest[1]), strict=True):
            found[layer] += end - start
        return found


def gather(nodes: Sequence[Node], keep: Collection[int], planar: bool) -> list[Node]:
    """Make as few blocks as can be."""
    final = {*keep} - {value for node in nodes if not isinstance(node.layer, Step) for value in node.inputs}
    merge = functools.partial(Block, planar=final if planar else ())
    return schedule.grouped(nodes, keep, lambda node: isinstance(node.layer, Step), merge)
