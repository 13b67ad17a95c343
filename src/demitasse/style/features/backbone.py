"""The network whose features define content and style. VGG is a graph of Caffe's layers, like any other."""

import copy
import hashlib
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from demitasse._support.errors import InputError
from demitasse._support.torch_private import is_in_torch_func
from demitasse.backends.spec import working_type
from demitasse.net import loading, schedule
from demitasse.net.executor import Executor
from demitasse.net.fusion.fused_layers import FusedLayer
from demitasse.net.graph import Node
from demitasse.net.layers.checks import count
from demitasse.net.limits import Shape
from demitasse.net.module import Net

PROBE = 512  # The side of an image on which to take the net's measure.


class Preprocessing(NamedTuple):
    """The mean and the deviation of RGB in [0, 1]."""

    mean: tuple[float, ...]
    stdev: tuple[float, ...]
    is_bgr: bool


PREPROCESSING = {
    "torchvision": Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), False),
    "caffe": Preprocessing((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,), True),
}


class ReceptiveField(NamedTuple):
    """A layer's feature at position `i` sees the pixels from `i * stride - radius` to `(i + 1) * stride + radius`."""

    stride: int
    radius: float  # Infinite if it depends on the whole image.


class Source(NamedTuple):
    """What differs between a VGG's file and a Caffe model."""

    net: Net
    values: Mapping[str, int]  # By the names that users give for layers.
    hint: str  # For a user who gives another name.
    weights: str  # How messages name their file.
    preprocessing: Preprocessing
    flips_input: bool  # For BGR, unless the first weights have been flipped instead.
    fingerprinted: int | None = None  # How many of its tensors tell it from others; None for all.


class _Extent(NamedTuple):
    """The pixels that a position sees before and after its first."""

    stride: int
    before: float
    after: float


def _grown(node: Node, bottoms: list[_Extent]) -> list[_Extent]:
    window = node.layer.receptive_window()
    extent = _Extent(0, math.inf, math.inf)
    if window and len({*window.stride}) == len({bottom.stride for bottom in bottoms}) == 1:
        stride, before, after = map(max, zip(*bottoms, strict=True))
        if stride:
            after += stride * (max(window.extent) - 1 - min(window.pad))
            extent = _Extent(stride * window.stride[0], before + stride * max(window.pad), after)
    return [extent] * len(node.outputs)


def _feature_type(precision: torch.dtype) -> torch.dtype:
    return torch.float32 if precision == torch.int16 else precision


class Backbone:
    """With frozen weights. A layer that it lacks is an `InputError`.

    `precision` is the type of its features, `dtype`; or int16, for products in that and features in float32.
    """

    def __init__(self, source: Source, device: torch.device, precision: torch.dtype = torch.float32) -> None:
        net, dtype = source.net, _feature_type(precision)
        self._source, self.device, self.precision, self.dtype = source, device, precision, dtype
        self._lacking, self._input = set(net.lacking_weights()), next(iter(net.input_values.values()))
        mean, stdev = (torch.tensor(values, dtype=torch.float64, device="cpu") for values in source.preprocessing[:2])
        self._shift, self._gain = (v.view(-1, 1, 1).to(device, working_type(dtype)) for v in (-mean / stdev, 1 / stdev))
        net.requires_grad_(False).to(device, dtype).eval()
        self._executor = Executor(
            net.graph, weights_are_private=True, is_backbone=True, in_int16=precision == torch.int16
        )

    def as_type(self, precision: torch.dtype) -> "Backbone":
        """The same network, computing in another."""
        if _feature_type(precision) != self.dtype:
            return self.copy_to(self.device, precision)
        return self if precision == self.precision else Backbone(self._source, self.device, precision)

    def copy_to(self, device: torch.device, precision: torch.dtype) -> "Backbone":
        return Backbone(self._source._replace(net=copy.deepcopy(self._source.net)), device, precision)

    def drop_packed_weights(self) -> None:
        self._executor.forget_weights()

    def fingerprint(self) -> str:
        """Tells one set of weights from another, by the start of each tensor. Saved styles and checkpoints hold it."""
        digest = hashlib.sha256(repr(tuple(self._source.preprocessing)).encode())
        tensors = [x for x in self._source.net.state_dict(keep_vars=True).values() if not is_lazy(x)]
        for x in tensors[: self._source.fingerprinted]:
            digest.update(x[:4].float().numpy(force=True).tobytes() if x.ndim else b"")
        return digest.hexdigest()[:16]

    def _values(self, layers: Collection[str]) -> tuple[int, ...]:
        for layer in layers:
            if layer not in self._source.values:
                raise InputError(f"the backbone has no layer {layer!r}: {self._source.hint}")
        return tuple(self._source.values[layer] for layer in layers)

    def _probe(self, height: int, width: int) -> dict[int, Tensor]:
        return {self._input: torch.zeros((), dtype=self.dtype, device=self.device).expand(1, 3, height, width)}

    def shape(self, layer: str, height: int, width: int) -> Shape:
        """The channels, height and width of a layer's output."""
        keep = self._values([layer])
        needed = [node.layer.layer_name for node, _ in self._executor.schedule((self._input,), keep)]
        if lacking := [name for name in needed if name in self._lacking]:
            raise InputError(loading.missing_weights(lacking, self._source.weights))
        shape = self._executor.check(self._probe(height, width), keep).shapes[keep[0]]
        if len(shape) != 4:
            raise InputError(f"the backbone's layer {layer!r} has no positions: choose one before it")
        return shape[1:]

    def receptive_field(self, layer: str) -> ReceptiveField:
        side, keep = self.shape(layer, PROBE, PROBE)[1], self._values([layer])
        nodes = self._executor.schedule((self._input,), keep)
        stride, before, after = schedule.run(nodes, {self._input: _Extent(1, 0, 0)}, _grown)[keep[0]]
        if not stride:
            return ReceptiveField(max(round(PROBE / side), 1), math.inf)
        return ReceptiveField(stride, max(before, after + 1 - stride))

    def divides_sides(self, layer: str) -> bool:
        """Whether a side of the layer is always the image's over its stride, rounded down, as in VGG."""
        stride = self.receptive_field(layer).stride
        sides = (PROBE // stride * stride + more for more in (-1, 0, stride - 1))
        return all(self.shape(layer, side, side)[1:] == (side // stride, side // stride) for side in sides)

    def bytes_per_pixel(self, layers: Collection[str]) -> float:
        """The most memory that a forward and backward take: what is kept, and the gradients of the largest values."""
        probe, keep = self._probe(PROBE, PROBE), self._values(layers)
        checked = self._executor.check(probe, keep)
        fused = self._executor.fused(probe, checked)
        steps = [node.layer for node, _ in fused.schedule if isinstance(node.layer, FusedLayer)] if fused else []
        lean = {layer for step in steps if step.saves_only_a_mask for layer in step.layers}
        others = [node for node, _ in checked.schedule if node.layer not in lean and not node.is_automatic]
        saved = {*keep, *(value for node in others for value in (*node.inputs, *node.outputs))}
        largest = max(map(count, checked.shapes.values()))
        # Measured. The pool reuses the blocks of our own kernels, where PyTorch's take new ones.
        values = sum(count(checked.shapes[value]) for value in saved) + (3.75 if others else 1.875) * largest
        return self.dtype.itemsize * values / PROBE**2

    def features(self, image: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """The named layers' outputs for `(N, 3, H, W)` RGB in [0, 1]."""
        x = torch.addcmul(self._shift, image, self._gain)  # Our own kernel for this takes seconds to compile.
        layout = torch.preserve_format if is_in_torch_func() else torch.channels_last  # Batched tensors have none.
        x = (x.flip(1) if self._source.flips_input else x).to(self.dtype, memory_format=layout)
        return dict(zip(layers, self._executor.run({self._input: x}, self._values(layers)), strict=True))
