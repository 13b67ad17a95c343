"""Runs of fused steps, each called as one layer would be."""

import contextlib
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from demitasse.backends import layout
from demitasse.backends.layout import Spec
from demitasse.backends.program import Program
from demitasse.net import fused
from demitasse.net.graph import Node
from demitasse.net.layers.base import Layer

_KEPT_SHAPES = 64
_FEW_CHANNELS = 4  # Up to these, the kernels change the layout quicker than PyTorch.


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


class Block(_Named):
    """It becomes a program for each size of input. Where a gradient is needed, its steps run one by one."""

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[int], outputs: Sequence[int]) -> None:
        super().__init__(nodes[0].layer.layer)
        self.nodes, self._inputs, self._outputs = nodes, inputs, outputs
        self._last_uses = {value: node for node in nodes for value in node.inputs if value not in outputs}
        self._programs: dict[Any, tuple[Program, list[Layer]] | None] = {}
        self._latest: tuple[list[Layer], list[int]] = [], []

    def _program(self, specs: Sequence[Spec]) -> tuple[Program, list[Layer]] | None:
        """With the layer that each launch counts as."""
        program, owners = Program(specs), list[Layer]()
        buffers = dict(zip(self._inputs, program.inputs, strict=True))
        with contextlib.suppress(NotImplementedError):
            for step, inputs, outputs, *_ in self.nodes:
                buffers.update(zip(outputs, step.add_to(program, *map(buffers.get, inputs)), strict=True))
                owners += [step.layer] * (len(program.launches) - len(owners))
            program.finish([buffers[value] for value in self._outputs])
            return program, owners
        return None

    def _recorded(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for node in self.nodes:
            values.update(zip(node.outputs, node.layer.recorded(*map(values.get, node.inputs)), strict=True))
            for value in {value for value in node.inputs if self._last_uses.get(value) is node}:
                del values[value]
        return [values[value] for value in self._outputs]

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        if not all(x.numel() for x in inputs) or (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
            return self._recorded(inputs)
        specs = tuple(
            Spec(tuple(x.shape), x.dtype, not (1 < x.shape[1] <= _FEW_CHANNELS and x.is_contiguous())) for x in inputs
        )
        key = torch.get_num_threads(), specs
        planned = self._programs.get(key)
        if planned is None:
            if len(self._programs) >= _KEPT_SHAPES:
                self._programs.clear()
            planned = self._programs[key] = self._program(specs)
        if planned is None or any(x.dtype is not torch.float32 for x in inputs):
            return self._recorded(inputs)
        outputs, clock = planned[0].run(
            [layout.dense(x, spec.interleaved) for x, spec in zip(inputs, specs, strict=True)]
        )
        self._latest = planned[1], clock
        return outputs

    def times(self) -> Counter[Layer]:
        """The nanoseconds of each step in the last call."""
        found: Counter[Layer] = Counter()
        for layer, (start, end) in zip(self._latest[0], pairwise(self._latest[1]), strict=True):
            found[layer] += end - start
        return found


def gather(nodes: Sequence[Node], keep: Collection[int]) -> list[Node]:
    """Make as few blocks as can be: a fused step moves up past the other layers that it does not need."""
    done: list[Node] = []
    while nodes:
        steps, later, waiting = [], [], set[int]()
        for node in nodes:
            if isinstance(node.layer, fused.Convolve | fused.Pool | fused.Join | fused.Heads) and waiting.isdisjoint(
                node.inputs
            ):
                steps.append(node)
            elif steps and not (waiting | _made(steps)).isdisjoint(node.inputs):
                later.append(node)
                waiting.update(node.outputs)
            else:
                done.append(node)
        if steps:
            made, needed = _made(steps), {*keep, *(value for node in later for value in node.inputs)}
            inputs, outputs = tuple({value for node in steps for value in node.inputs} - made), tuple(made & needed)
            done.append(Node(Block(steps, inputs, outputs), inputs, outputs))
        nodes = later
    return done


def _made(nodes: Sequence[Node]) -> set[int]:
    return {value for node in nodes for value in node.outputs}
