"""A backbone with the layers that a run takes from it."""

import math
import os
from dataclasses import dataclass, replace

import torch

from demitasse.backends.geometry import round_up
from demitasse.options import StyleOptions, layer_shares
from demitasse.style.backbone import CONTENT_LAYERS, STYLE_LAYERS, Backbone
from demitasse.style.vgg import VGG


@dataclass(frozen=True)
class Encoder:
    backbone: Backbone
    content_layers: dict[str, float]  # With their shares of the weight.
    style_layers: dict[str, float]
    strides: dict[str, int]
    stride: int  # Of which a tile's edges are multiples.
    margin: float  # How far past a tile its features see. Infinite if tiles cannot be exact.

    @classmethod
    def of(cls, backbone: Backbone, options: StyleOptions) -> "Encoder":
        content, style = _layers(options)
        sights = {layer: backbone.sight(layer) for layer in content | style}
        stride, reach = math.lcm(*(s.stride for s in sights.values())), max(s.reach for s in sights.values())
        margin = reach if reach == math.inf else round_up(max(int(reach), 1), stride)
        return cls(backbone, content, style, {layer: s.stride for layer, s in sights.items()}, stride, margin)

    def as_type(self, dtype: torch.dtype) -> "Encoder":
        return replace(self, backbone=self.backbone.as_type(dtype))

    def bytes_of(self, layers: dict[str, float]) -> float:
        """Of some layers' features in float32, for each pixel."""
        return sum(4 * math.prod(self.backbone.shape(layer, 512, 512)) / 512**2 for layer in layers)


def _layers(options: StyleOptions) -> tuple[dict[str, float], dict[str, float]]:
    content = layer_shares("content_layers", options.content_layers or CONTENT_LAYERS)
    return content, layer_shares("style_layers", options.style_layers or STYLE_LAYERS)


def load(options: StyleOptions, device: torch.device) -> Encoder:
    if options.backbone_weights or os.fspath(options.backbone).lower().endswith((".prototxt", ".txt")):
        from demitasse.style.caffe_backbone import CaffeBackbone

        return Encoder.of(CaffeBackbone(options, device), options)
    from demitasse.style import weights

    tensors, last = weights.load(options.backbone, options.preprocess), max("relu5_1", *map(max, _layers(options)))
    return Encoder.of(VGG(tensors, options.preprocess, device, options.backbone, options.pooling, last), options)
