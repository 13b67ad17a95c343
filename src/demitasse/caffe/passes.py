"""One forward over a range of layers, from which its blobs and gradients can be had later."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.caffe.blob import Blob, Weight
from demitasse.net.executor import Executor
from demitasse.net.graph import Node
from demitasse.net.layers.base import as_tuple

Tape = tuple[list[Tensor], tuple[Tensor, ...]]  # A layer's bottoms, and the tops that autograd leads back from.


def _record(node: Node, bottoms: Sequence[Tensor]) -> Tape:
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_(place not in node.detached) for place, x in enumerate(bottoms)]
        return leaves, as_tuple(node.layer(*leaves))


class Pass:
    """A backward runs each layer again, under autograd. One that would not give the same again keeps its tape."""

    def __init__(self, executor: Executor, given: dict[int, Tensor], made: Sequence[int]) -> None:
        self._executor, self._made, self.values = executor, made, given
        self._tapes: dict[tuple[int, ...], Tape] = {}
        self._has_all = False

    def _taping(self, node: Node, bottoms: list[Tensor]) -> Any:
        if node.layer.is_repeatable():
            return node.layer(*bottoms)
        self._tapes[node.outputs] = _, tops = _record(node, bottoms)
        return [top.detach() for top in tops]

    def compute(self, wanted: Iterable[int] | None = None, tapes: bool = False) -> None:
        """By default, all. Those that are `wanted` are about to become arrays."""
        if self._has_all:
            return
        if missing := [value for value in (self._made if wanted is None else wanted) if value not in self.values]:
            with torch.no_grad():
                results = self._executor.run(
                    self.values, missing, self._taping if tapes else None, not tapes, wanted is not None
                )
            self.values.update(zip(missing, results, strict=True))
        self._has_all = wanted is None

    def value(self, value: int) -> Tensor:
        self.compute([value])
        return self.values[value]

    def backward(self, node: Node, bottoms: Sequence[Blob], tops: Sequence[Blob], weights: Sequence[Weight]) -> None:
        """Set the bottoms' diffs from the tops', and add to the weights'."""
        gradients: Sequence[Tensor | None] = [None] * len(bottoms)
        if not all(top.gradient.is_zero for top in tops):
            self.compute()
            with node.layer.blamed:
                gradients = self._differentiate(node, tops, [w for w in weights if w.tensor.requires_grad])
        for bottom, gradient in zip(bottoms, gradients, strict=True):
            bottom.gradient.put(gradient)

    def _differentiate(self, node: Node, tops: Sequence[Blob], weights: Sequence[Weight]) -> list[Tensor | None]:
        leaves, results = self._tapes.get(node.outputs) or _record(node, [self.values[v] for v in node.inputs])
        seeds = [
            (y, top.gradient.tensor(top.shape).to(y)) for y, top in zip(results, tops, strict=True) if y.requires_grad
        ]
        wanted = [x for x in (*leaves, *(weight.tensor for weight in weights)) if x.requires_grad]
        if not (seeds and wanted):
            return [None] * len(leaves)
        ys, dys = zip(*seeds, strict=True)
        found = dict(
            zip(wanted, torch.autograd.grad(ys, wanted, dys, retain_graph=True, allow_unused=True), strict=True)
        )
        for weight in weights:
            if (gradient := found[weight.tensor]) is not None:
                slot = weight.gradient
                slot.put(gradient if slot.is_zero else gradient + slot.tensor(weight.shape).to(gradient))
        return [found.get(leaf) for leaf in leaves]
