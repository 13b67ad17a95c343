"""The layers whose conventions are OpenCV's own, and those that a program registers in OpenCV's way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from demitasse.net.formats.definition import Entry
from demitasse.net.formats.weights import Array
from demitasse.net.graph import Kinds
from demitasse.net.layers import detection, normalisation
from demitasse.net.layers.base import Layer, type_key
from demitasse.net.limits import Shape
from demitasse.ops.layers.mvn import normalize

_registered: dict[str, list[type]] = {}


class _PriorBox(detection.PriorBox):
    def _size(self, size: float) -> float:
        return size

    def setup(self) -> None:
        self.p.clip = self.p.clip or "clip" not in self.p.given
        super().setup()


class _DetectionOutput(detection.DetectionOutput):
    def _arranged(self, rows: Tensor, images: int) -> Tensor:
        """Each image's rows by score, and then zeros."""
        found, padded = rows.numpy(force=True), np.zeros((max(images * self.p.keep_top_k, len(rows)), 7), np.float32)
        padded[: len(found)] = found[np.lexsort((-found[:, 2], found[:, 0]))]
        return torch.from_numpy(padded)


class _MVN(normalisation.MVN):
    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return bottoms

    def forward(self, x: Tensor) -> Tensor:
        return normalize(x, *self.arguments)


class _Custom(Layer):
    kind: type
    weights: dict[str, list[Array]]

    def setup(self) -> None:
        sections = (section for section in self.settings.values() if isinstance(section, dict))
        fields = {name: value for section in sections for name, value in section.items()}
        params = {name: v[0] if isinstance(v, tuple) and len(v) == 1 else v for name, v in fields.items()}
        self.layer = self.kind(params, self.weights.get(self.layer_name, []))

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [tuple(map(int, shape)) for shape in self.layer.getMemoryShapes(list(map(list, bottoms)))]

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        tops = self.layer.forward([np.array(x.numpy(force=True), order="C") for x in bottoms])
        return tuple(torch.from_numpy(np.array(y, np.float32, order="C")).to(bottoms[0].device) for y in tops)


def registerLayer(type: str, cls: Any) -> None:
    """Run a type, built-in or not, with a class that has `__init__(params, blobs)`, `getMemoryShapes(inputs)` and
    `forward(inputs)`. It holds for each net that has not yet had its first forward."""
    _registered.setdefault(type_key(type), []).append(cls)


def unregisterLayer(type: str) -> None:
    del _registered.get(type_key(type), [])[-1:]


def is_custom(entry: Entry) -> bool:
    return bool(_registered.get(type_key(entry.message.type)))


def kinds(weights: dict[str, list[Array]]) -> Kinds:
    """The classes that replace ours. `weights` are for those that a program has registered."""
    custom = {
        key: type(classes[-1].__name__, (_Custom,), {"kind": classes[-1], "weights": weights})
        for key, classes in _registered.items()
        if classes
    }
    return {"priorbox": _PriorBox, "detectionoutput": _DetectionOutput, "mvn": _MVN, **custom}
