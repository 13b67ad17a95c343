"""A backbone with the layers that a run takes from it."""

import itertools
import math
import os
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch

from demitasse.options import StyleOptions, layer_shares
from demitasse.style.features import caffe_net, vgg
from demitasse.style.features.backbone import PROBE, Backbone, ReceptiveField

CONTENT_LAYERS = ("relu4_2",)
STYLE_LAYERS = {"relu1_1": 3, "relu2_1": 3, "relu3_1": 3, "relu4_1": 2, "relu5_1": 1}


@dataclass(frozen=True, eq=False)
class Encoder:
    backbone: Backbone
    content_layers: dict[str, float]  # With their shares of the weight.
    style_layers: dict[str, float]
    fields: dict[str, ReceptiveField]  # Of both kinds of layer.
    channels: dict[str, int]

    @classmethod
    def of(cls, backbone: Backbone, options: StyleOptions) -> "Encoder":
        content, style = layers_of(options)
        fields = {layer: backbone.receptive_field(layer) for layer in content | style}
        return cls(
            backbone, content, style, fields, {layer: backbone.shape(layer, PROBE, PROBE)[0] for layer in fields}
        )

    @property
    def stride(self) -> int:
        """Of which a tile's edges are multiples."""
        return math.lcm(*(field.stride for field in self.fields.values()))

    @property
    def median_stride(self) -> int:
        """The least with which the style layers have half of their weight."""
        shares = sorted((self.fields[layer].stride, share) for layer, share in self.style_layers.items())
        totals = itertools.accumulate(share for _, share in shares)
        return next(stride for (stride, _), total in zip(shares, totals, strict=True) if total > 0.499)

    def as_type(self, dtype: torch.dtype) -> "Encoder":
        return replace(self, backbone=self.backbone.as_type(dtype))

    def copy_to(self, device: torch.device, dtype: torch.dtype = torch.float32) -> "Encoder":
        return replace(self, backbone=self.backbone.copy_to(device, dtype))

    def up_to(self, stride: int) -> "Encoder":
        """With the style layers of at most this stride, and the content layers of less. They keep their shares."""
        content = {layer: share for layer, share in self.content_layers.items() if self.fields[layer].stride < stride}
        style = {layer: share for layer, share in self.style_layers.items() if self.fields[layer].stride <= stride}
        fields = {layer: self.fields[layer] for layer in content | style}
        return replace(self, content_layers=content, style_layers=style, fields=fields)

    def radius_of(self, layers: Collection[str]) -> float:
        return max((self.fields[layer].radius for layer in layers), default=0)

    def bytes_of(self, layers: Collection[str]) -> float:
        """Of some layers' features in float32, for each pixel."""
        return sum(4 * math.prod(self.backbone.shape(layer, PROBE, PROBE)) / PROBE**2 for layer in layers)


def layers_of(options: StyleOptions) -> tuple[dict[str, float], dict[str, float]]:
    content = layer_shares("content_layers", options.content_layers or CONTENT_LAYERS)
    return content, layer_shares("style_layers", options.style_layers or STYLE_LAYERS)


def load(options: StyleOptions, device: torch.device) -> Encoder:
    if options.backbone_weights or os.fspath(options.backbone).lower().endswith((".prototxt", ".txt")):
        source = caffe_net.source(options)
    else:
        from demitasse.style.features import weights  # The hub's client is slow to import.

        tensors = weights.load(options.backbone, options.preprocess)
        last = max(vgg.USUAL_LAST, *map(max, layers_of(options)))
        source = vgg.source(tensors, options.preprocess, options.backbone, options.pooling, last)
    return Encoder.of(Backbone(source, device), options)
