"""A module that a user has put in the place of a layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.net.formats.definition import Entry
from demitasse.net.formats.schema import MESSAGES
from demitasse.net.layers.base import Layer, as_tuple
from demitasse.net.layers.linear import InnerProduct
from demitasse.net.limits import Shape


def _starts_with_linear(module: torch.nn.Module) -> bool:
    leaves = (leaf for leaf in module.modules() if not any(True for _ in leaf.children()))
    return isinstance(next((leaf for leaf in leaves if type(leaf) is not torch.nn.Dropout), None), torch.nn.Linear)


class Replacement(Layer):
    """It gets the original's bottoms. In an InnerProduct's place, an `nn.Linear` gets them flattened."""

    def __init__(self, original: Layer, module: torch.nn.Module) -> None:
        wiring = {"bottom": original.bottom_names, "top": original.top_names}
        super().__init__(
            Entry(MESSAGES["LayerParameter"](name=original.layer_name, type=type(module).__name__, **wiring))
        )
        self.module = module
        self.original: Layer = original.original if isinstance(original, Replacement) else original
        flattens = isinstance(self.original, InnerProduct) and _starts_with_linear(module)
        self._flat_axis: int | None = self.original.p.axis if flattens else None

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        """From a run on zeros, in `eval` mode so that no statistics change."""
        like = next((x for x in self.module.parameters() if x.is_floating_point()), torch.empty(0, device="cpu"))
        modes = {module: module.training for module in self.module.modules()}
        self.module.eval()
        try:
            with torch.no_grad():
                zeros = (torch.zeros(shape, dtype=like.dtype, device=like.device) for shape in bottoms)
                return [tuple(top.shape) for top in self.forward(*zeros)]
        finally:
            for module, training in modes.items():
                module.training = training

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        results: Any = self.module(*bottoms if self._flat_axis is None else [bottoms[0].flatten(self._flat_axis)])
        tops = as_tuple(results)
        if len(tops) != len(self.top_names) or not all(isinstance(top, Tensor) for top in tops):
            raise InputError(f"it must give a tensor for each of its tops, {list(self.top_names)}")
        return tops
