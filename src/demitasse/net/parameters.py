"""Gives layers their weights: shared, loaded or filled.

A layer's weights have no shape until an input's shape is known, which for a net with data layers is at its first call.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from demitasse._support.errors import InputError
from demitasse.net import fillers, limits
from demitasse.net.formats.definition import Entry
from demitasse.net.formats.weights import Stored
from demitasse.net.layers.base import Blob, Layer
from demitasse.net.layers.checks import count, require
from demitasse.net.limits import Shape, show
from demitasse.net.replacement import Replacement


def own_tensors(layer: Layer) -> list[Tensor]:
    return [getattr(layer, blob.name) for blob in layer.declared]


def share(layers: Sequence[Layer], entries: Sequence[Entry]) -> None:
    """Make blobs with one name one tensor, and freeze those with `lr_mult: 0`."""
    owners: dict[str, Tensor] = {}
    for layer, entry in zip(layers, entries, strict=True):
        for blob, spec in zip(layer.declared, entry.message.param, strict=False):
            tensor = getattr(layer, blob.name)
            if spec.name and owners.setdefault(spec.name, tensor) is not tensor:
                with layer.blamed:
                    fits = isinstance(owners[spec.name], torch.nn.Parameter) == blob.is_trained
                    require(fits, f"it shares {spec.name!r} between a weight and a statistic")
                setattr(layer, blob.name, tensor := owners[spec.name])
                layer.reshapes_shared |= spec.share_mode == spec.PERMISSIVE
            if spec.lr_mult == 0:
                tensor.requires_grad = False


def _fit(stored: Sequence[Shape], needed: Sequence[Shape]) -> bool:
    """Older files give every blob four axes, so axes of 1 do not count where the numbers of axes differ."""

    def fits(a: Shape, b: Shape) -> bool:
        return a == b if len(a) == len(b) else [side for side in a if side != 1] == [side for side in b if side != 1]

    return len(stored) == len(needed) and all(map(fits, stored, needed))


def _misfit(layer: Layer, stored: Sequence[Shape], needed: Sequence[Shape], source: str) -> str:
    text = (
        f"it needs blobs of {', '.join(map(show, needed)) or 'none'}, but {source} has {', '.join(map(show, stored))}"
    )
    is_head = getattr(layer.p, "num_output", 0) and len(stored) == len(needed) and layer.blob_shapes is None
    if is_head and layer.p.num_output not in stored[0]:
        text += (
            "; for a new head, give the layer another name in the prototxt and load with strict=False,"
            f" or keep its old size and replace it: net.layers[{layer.layer_name.replace('.', '_')!r}] = nn.Linear(...)"
        )
    return text


def _put(tensor: Tensor, values: Tensor) -> None:
    """Change a weight's shape and values, but not its identity, which an optimiser may hold."""
    if is_lazy(tensor):
        tensor.materialize((0,))
    tensor.data = values.to(tensor.device, tensor.dtype)


def pair(layers: Iterable[Layer], stored: Iterable[Stored]) -> list[tuple[Layer, Stored]]:
    """Each layer with the blobs of its name. Layers with one name take them in turn."""
    waiting: dict[str, deque[Stored]] = defaultdict(deque)
    for entry in stored:
        waiting[entry.name].append(entry)
    ordered = sorted(layers, key=lambda layer: not layer.declared)
    return [(layer, waiting[layer.layer_name].popleft()) for layer in ordered if waiting[layer.layer_name]]


def load(pairs: Sequence[tuple[Layer, Stored]], source: str) -> None:
    """Nothing changes unless all fits."""
    for layer, (_, blobs, _) in pairs:
        found = [blob.shape for blob in blobs]
        with layer.blamed:
            if layer.blob_shapes is not None and not _fit(found, layer.blob_shapes):
                raise InputError(_misfit(layer, found, layer.blob_shapes, source))
            require(layer.declared, f"it has no weights, but {source} has {', '.join(map(show, found))} for it")
    for layer, (_, blobs, _) in pairs:
        layer.stored_shapes, layer.source = [blob.shape for blob in blobs], source
        for tensor, blob in zip(own_tensors(layer), blobs, strict=False):
            if layer.blob_shapes is None:
                _put(tensor, torch.from_numpy(blob))
            else:
                tensor.data.copy_(torch.from_numpy(blob).view_as(tensor))


def stored(layers: Sequence[tuple[str, Layer]]) -> list[Stored]:
    """The weights of each layer, under the name that comes with it."""
    for name, layer in layers:
        if isinstance(layer, Replacement):
            raise InputError(
                f"layer {name!r} was replaced by a {layer.layer_type}, which a .caffemodel cannot hold:"
                " save net.state_dict() with torch.save"
            )
        if any(map(is_lazy, own_tensors(layer))):
            raise InputError(f"layer {name!r} has no weights yet: run the net once first")
    return [
        Stored(name, [np.asarray(x.detach().float().cpu()) for x in layer.tensors()], layer.layer_type)
        for name, layer in layers
    ]


class Fitting:
    """Checks layers' weights against their bottoms. Nothing is allocated before `finish`."""

    def __init__(self) -> None:
        self._shapes: dict[int, Shape] = {}  # By the tensor's identity.
        self._new: list[tuple[Layer, list[Shape]]] = []
        self._total = 0

    def add(self, layer: Layer, bottoms: Sequence[Shape]) -> None:
        shapes = list(map(tuple, layer.sizes(*bottoms)))
        if shapes == layer.blob_shapes:
            return
        require(len(shapes) == len(layer.declared), f"it gives {len(shapes)} sizes for {len(layer.declared)} blobs")
        known = layer.stored_shapes if layer.blob_shapes is None else layer.blob_shapes
        for shape in shapes:
            limits.check_blob("its weights", shape)
        if known is not None and not _fit(known, shapes):
            bottom = show(bottoms[0]) if bottoms else "none"
            raise InputError(f"for a bottom of {bottom} {_misfit(layer, known, shapes, layer.source)}")
        if layer.blob_shapes is None:
            for tensor, shape in zip(own_tensors(layer), shapes, strict=True):
                self._add_blob(layer, tensor, shape)
            self._new.append((layer, shapes))

    def _add_blob(self, layer: Layer, tensor: Tensor, shape: Shape) -> None:
        if id(tensor) not in self._shapes:
            self._total += count(shape)
            limits.check_weights(self._total)
        first = self._shapes.setdefault(id(tensor), shape)
        fits = first == shape or (layer.reshapes_shared and count(first) == count(shape))
        require(fits, f"it needs a blob of {show(shape)}, but shares one of {show(first)}")

    def _settle(self, tensor: Tensor, blob: Blob) -> None:
        shape = self._shapes[id(tensor)]
        _put(tensor, fillers.fill(blob.filler, shape) if is_lazy(tensor) else tensor.data.view(shape))

    def finish(self) -> None:
        with torch.inference_mode(False):
            for layer, shapes in self._new:
                with layer.blamed:
                    for tensor, blob in zip(own_tensors(layer), layer.declared, strict=True):
                        self._settle(tensor, blob)
                layer.blob_shapes = shapes
        self._new.clear()
