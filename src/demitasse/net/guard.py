"""Tells whether a net can run fused, and whether the weights that were folded for it have changed."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from demitasse import backends
from demitasse.net.layers.base import Layer
from demitasse.net.parameters import own_tensors
from demitasse.net.rewrite import FOLDED, READ
from demitasse.ops._define import PLAIN, is_plain, suits_float32_kernels


def suit(inputs: Collection[Tensor]) -> bool:
    """Whether the kernels take these, here and now."""
    return bool(inputs) and not torch.is_autocast_enabled("cpu") and all(map(suits_float32_kernels, inputs))


def _is_foldable(x: Tensor) -> bool:
    is_dense = x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)
    return is_plain(x) and x.is_cpu and x.dtype is torch.float32 and is_dense


class Guard:
    """A tensor's version misses writes through `.data`, NumPy and fused optimisers, so its memory is summed instead."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        watched = [layer for layer in layers if type(layer) in FOLDED + READ]
        self._tables: list[Any] = [table for layer in watched for table in (layer._parameters, layer._buffers) if table]
        self._count = sum(len(layer.declared) for layer in watched)
        self._places: object = None
        self._checksum: Callable[[], bytes] | None = None
        self._sum = b""
        self.generation = 0  # Grows with each change.

    def _is_at_rest(self) -> bool:
        """Not while it trains, a hook watches a layer, or a weight needs its gradient."""
        if any([layer.training or layer._forward_hooks or layer._forward_pre_hooks for layer in self._layers]):  # noqa: C419
            return False
        weights = (weight for layer in self._layers for weight in layer._parameters.values() if weight is not None)
        return not (torch.is_grad_enabled() and any(weight.requires_grad for weight in weights))

    def _watch(self, tensors: list[Tensor]) -> None:
        self._held = [x.detach() for x in tensors]  # So that their memory is not given to others.
        folded = (x for layer in self._layers if type(layer) in FOLDED for x in own_tensors(layer) if not is_lazy(x))
        blocks, fits = [(x.data_ptr(), x.numel()) for x in folded], all(map(_is_foldable, tensors))
        self._checksum = backends.kernels("numba", "checksum").checksum(blocks) if fits else None

    def allows(self) -> bool:
        tensors = [x for table in self._tables for x in table.values()]
        if len(tensors) != self._count or not self._is_at_rest():  # Fewer, if a layer is pruned or parametrised.
            return False
        if not PLAIN.issuperset(map(type, tensors)):
            tensors = [x for x in tensors if not is_lazy(x)]
            if not PLAIN.issuperset(map(type, tensors)):
                return False
        places = [*map(Tensor.data_ptr, tensors)], [*map(Tensor.stride, tensors)]
        if places != self._places:
            self._watch(tensors)
            self._places, self._sum = places, b""
        if self._checksum and (found := self._checksum()) != self._sum:
            self._sum, self.generation = found, self.generation + 1
        return self._checksum is not None
