"""Tells whether a net can run fused, and whether the weights that were folded for it have changed."""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from demitasse import backends
from demitasse._support.torch_private import PLAIN_TYPES, has_hooks, is_eager, is_plain, tensor_tables
from demitasse.net.fusion.folding import COPIED, READ_IN_PLACE
from demitasse.net.layers.base import Layer
from demitasse.net.parameters import own_tensors

_is_training = attrgetter("training")


def can_fuse(inputs: Collection[Tensor]) -> bool:
    """Whether the kernels take these, here and now."""
    if not inputs or not is_eager() or torch.is_autocast_enabled("cpu"):
        return False
    for x in inputs:
        if not (x.is_cpu and x.dtype is torch.float32 and is_plain(x) and x.numel()):
            return False
    return backends.choose(x) == "numba"


def _is_foldable(x: Tensor) -> bool:
    is_dense = x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)
    return is_plain(x) and x.is_cpu and x.dtype is torch.float32 and is_dense


class _Watched(NamedTuple):
    places: object  # The weights' addresses, strides and sizes.
    tensors: list[Tensor]  # Held, so that their addresses are not given to others.
    checksum: Callable[[], bytes] | None  # None if the kernels cannot read them.


class Guard:
    """A tensor's version misses writes through `.data`, NumPy and fused optimisers, so its memory is summed instead."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        used = [layer for layer in layers if type(layer) in COPIED + READ_IN_PLACE]
        self._tensors = [table.values() for layer in used for table in tensor_tables(layer) if table]
        self._weights = [tensor_tables(layer)[0].values() for layer in layers]
        self._count = sum(len(layer.declared) for layer in used)
        self._watched = _Watched(None, [], None)

    def _is_in_inference(self) -> bool:
        """Not while a layer trains or has a hook, or a weight needs its gradient."""
        if any(map(_is_training, self._layers)) or has_hooks(self._layers):
            return False
        if not torch.is_grad_enabled():
            return True
        return not [x for table in self._weights for x in table if x is not None and x.requires_grad]

    def _watch(self, tensors: list[Tensor], places: object) -> _Watched:
        layers = (layer for layer in self._layers if type(layer) in COPIED)
        folded = [x.detach() for layer in layers for x in own_tensors(layer) if not is_lazy(x)]
        checksum = backends.kernels("numba").checksum(folded) if all(map(_is_foldable, tensors)) else None
        return _Watched(places, [x.detach() for x in tensors], checksum)

    def fingerprint(self) -> object | None:
        """What stays equal for as long as the weights do; or None, if the net cannot run fused now."""
        tensors = list(chain.from_iterable(self._tensors))
        if len(tensors) != self._count or not self._is_in_inference():  # Fewer, if a layer is pruned or parametrised.
            return None
        if not PLAIN_TYPES.issuperset(map(type, tensors)):
            tensors = [x for x in tensors if not is_lazy(x)]
            if not PLAIN_TYPES.issuperset(map(type, tensors)):
                return None
        places = [*map(Tensor.data_ptr, tensors)], [*map(Tensor.stride, tensors)], [*map(Tensor.numel, tensors)]
        watched = self._watched
        if places != watched.places:
            self._watched = watched = self._watch(tensors, places)
        return watched.checksum and (watched.checksum, watched.checksum())
