"""A Caffe net as the backbone."""

import copy
import math
from collections.abc import Collection, Iterable
from pathlib import Path

import torch
from torch import Tensor

from demitasse.net import definition, loading, module, rewrite, sources, weights
from demitasse.net.layers import activations, arithmetic, inputs, linear, own, pooling, shaping
from demitasse.net.layers.base import Layer
from demitasse.net.layers.checks import count
from demitasse.net.limits import Shape
from demitasse.options import StyleOptions
from demitasse.style.backbone import PREPROCESSING, Backbone, Preprocessing, Sight

_PROBE = 512  # The side of a picture on which to take the net's measure.


def _preprocessing(net: module.Net, preprocess: str | None) -> Preprocessing:
    """What the input's layer says, or else Caffe's usual: BGR from 0 to 255, less ImageNet's mean."""
    said = next(layer for layer in net.modules() if isinstance(layer, inputs.Input)).settings.get("transform_param", {})
    if preprocess or not {"mean_value", "scale"} & said.keys():
        return PREPROCESSING[preprocess or "caffe"]
    mean = tuple(value / 255 for value in reversed(said.get("mean_value", (0,))))
    return Preprocessing(mean, (1 / (255 * said.get("scale", 1)),), True)


def _window(layer: Layer) -> tuple[Shape, Shape, Shape] | None:
    """The extents, strides and pads of a layer that treats all positions alike, from their neighbours alone."""
    if type(layer) in rewrite.CONVOLUTIONS and isinstance(layer, linear.Convolution):
        return layer.window.extent, layer.window.stride, layer.window.pad
    if isinstance(layer, pooling.Pooling) and not layer.p.global_pooling:
        return layer.pool.kernel, layer.pool.stride, layer.pool.pad
    if isinstance(layer, own.LRN):
        size = layer.p.local_size if layer.p.norm_region == "WITHIN_CHANNEL" else 1
        return (size,), (1,), ((size - 1) // 2,)
    is_pointwise = (
        type(layer).__module__ == activations.__name__
        or isinstance(layer, arithmetic.Eltwise | shaping.Split | shaping.ShuffleChannel)
        or rewrite.is_affine(layer)
        or (isinstance(layer, shaping.Concat | shaping.Slice) and layer.axis == 1)
    )
    return ((1,), (1,), (0,)) if is_pointwise else None


class CaffeBackbone(Backbone):
    """Its layers go by their own names, or by those of their blobs."""

    def __init__(self, options: StyleOptions, device: torch.device) -> None:
        caffemodel = options.backbone_weights or Path(options.backbone).with_suffix(".caffemodel")
        net = definition.read(options.backbone)
        if not (options.backbone_weights or Path(caffemodel).exists()):
            raise FileNotFoundError(
                f"the backbone {str(options.backbone)!r} needs its .caffemodel, as backbone_weights"
            )
        for entry in net.entries if options.pooling == "average" else ():
            if entry.message.type.lower() == "pooling":
                entry.message.pooling_param.pool = entry.message.pooling_param.AVE
        self._source = sources.describe(caffemodel, "weights")
        self._net = loading.assemble(net, weights.read(caffemodel), self._source)
        if not self._net.inputs:
            raise ValueError(f"the backbone {str(options.backbone)!r} has no input")
        self._net.requires_grad_(False).to(device).eval()
        self._net.executor.weights_are_private = True
        self._lacking, self._input = set(self._net.lacking_weights()), next(iter(self._net.input_values.values()))
        self.device, self.dtype = device, torch.float32
        self.preprocessing = _preprocessing(self._net, options.preprocess)
        named = {node.layer.layer_name: node.outputs[0] for node in reversed(self._net.graph.nodes) if node.outputs}
        self._values = named | self._net.graph.blobs

    def as_type(self, dtype: torch.dtype) -> "CaffeBackbone":
        other = copy.copy(self)
        other.dtype, other._net = dtype, self._net if dtype == self.dtype else copy.deepcopy(self._net).to(dtype)
        return other

    def tensors(self) -> Iterable[Tensor]:
        return (x for x in self._net.state_dict(keep_vars=True).values() if not torch.nn.parameter.is_lazy(x))

    def _shapes(self, layers: Collection[str], height: int, width: int) -> dict[int, Shape]:
        for layer in (layer for layer in layers if layer not in self._values):
            raise ValueError(
                f"the backbone has no layer {layer!r}: name its own in content_layers and style_layers;"
                " `demitasse inspect` lists them"
            )
        keep, executor = tuple(self._values[layer] for layer in layers), self._net.executor
        needed = [node.layer.layer_name for node, _ in executor.schedule((self._input,), keep)]
        if lacking := [name for name in needed if name in self._lacking]:
            raise ValueError(loading.missing_weights(lacking, self._source))
        return executor.shapes({self._input: (1, 3, height, width)}, keep)

    def shape(self, layer: str, height: int, width: int) -> tuple[int, ...]:
        shape = self._shapes([layer], height, width)[self._values[layer]]
        if len(shape) != 4:
            raise ValueError(f"the backbone's layer {layer!r} has no positions: choose one before it")
        return shape[1:]

    def sight(self, layer: str) -> Sight:
        side = self.shape(layer, _PROBE, _PROBE)[1]
        found = {self._input: (1, 0, 0)}  # The stride, and the pixels seen before and after a position's first.
        for node, _ in self._net.executor.schedule((self._input,), (self._values[layer],)):
            window, bottoms = _window(node.layer), [found[value] for value in node.inputs]
            if not window or len({*window[1]}) > 1 or len({stride for stride, *_ in bottoms}) != 1:
                return Sight(max(round(_PROBE / side), 1), math.inf)
            (stride, before, after), (extents, strides, pads) = map(max, zip(*bottoms, strict=True)), window
            grown = stride * strides[0], before + stride * max(pads), after + stride * (max(extents) - 1 - min(pads))
            found.update(dict.fromkeys(node.outputs, grown))
        stride, before, after = found[self._values[layer]]
        return Sight(stride, max(before, after + 1 - stride))

    def bytes_a_pixel(self, layers: Collection[str]) -> float:
        """All blobs, and the gradients of the largest. A CPU may convolve 16 bits in float32."""
        sizes = sorted(map(count, self._shapes(layers, _PROBE, _PROBE).values()))
        return (4 if self.device.type == "cpu" else self.dtype.itemsize) * (sum(sizes) + 3 * sizes[-1]) / _PROBE**2

    def features(self, x: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        x = self.preprocessing(x)
        x = (x.flip(1) if self.preprocessing.is_bgr else x).to(self.dtype, memory_format=torch.channels_last)
        tops = self._net.executor.run({self._input: x}, [self._values[layer] for layer in layers])
        return dict(zip(layers, tops, strict=True))
