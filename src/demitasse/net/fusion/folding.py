"""Folds the layers after a convolution into its weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.backends.descriptions import IDENTITY, POINT, Activation, Convolution, Filters
from demitasse.backends.plan import freeze
from demitasse.net.layers import activations, arithmetic, linear, normalisation
from demitasse.net.layers.base import Layer

# Exact types: a subclass may compute something else.
CONVOLUTIONS = linear.Convolution, linear.Depthwise, linear.Deconvolution
AFFINES = normalisation.BatchNorm, arithmetic.Scale, arithmetic.Bias
ACTIVATIONS = activations.ReLU, activations.PReLU, activations.ReLU6
COPIED = (*CONVOLUTIONS, *AFFINES, activations.PReLU)  # The layers whose weights a fused net keeps copies of,
READ_IN_PLACE = linear.InnerProduct, normalisation.Normalize  # and those whose weights it reads where they are.


def _scale_and_shift(layer: Layer) -> tuple[Tensor | float, Tensor | float]:
    if isinstance(layer, normalisation.BatchNorm):
        mean, variance = layer.statistics()
        return (scale := (variance + layer.p.eps).rsqrt()), -mean * scale
    first, *rest = layer.tensors()
    return (first, rest[0] if rest else 0.0) if isinstance(layer, arithmetic.Scale) else (1.0, first)


def activation_of(layer: Layer | None, channels: int) -> tuple[Activation, Tensor | None]:
    """With its slopes, if it has one for each channel."""
    if layer is None:
        return IDENTITY, None
    if isinstance(layer, activations.PReLU):
        return Activation(None), freeze(layer.tensors()[0].expand(channels).clone())
    return Activation(0.0, 6.0) if isinstance(layer, activations.ReLU6) else Activation(layer.p.negative_slope), None


def _scaled(weight: Tensor, scale: Tensor, convolution: Convolution) -> Tensor:
    if not convolution.transposed:
        return weight * scale.view(-1, 1, 1, 1)
    groups = convolution.groups
    return (weight.unflatten(0, (groups, -1)) * scale.view(groups, 1, -1, 1, 1)).flatten(0, 1)


class Chain(NamedTuple):
    """Layers that make one convolution, in their order. Without one of their own, it multiplies each channel by 1."""

    head: linear.Convolution | None
    affines: tuple[Layer, ...]
    activation: Layer | None
    channels: int  # Of the result.

    @torch.no_grad()
    def folded(self) -> tuple[Convolution, Filters]:
        scale = torch.ones(self.channels, dtype=torch.float32, device="cpu")
        if self.head:
            convolution, (weight, bias) = self.head.convolution, self.head.weight_and_bias()
        else:
            convolution, weight, bias = Convolution(POINT, self.channels), scale.view(-1, 1, 1, 1), None
        shift = torch.zeros_like(scale) if bias is None else bias.clone()
        for factor, term in map(_scale_and_shift, self.affines):
            scale, shift = scale * factor, shift * factor + term
        weight = _scaled(weight, scale, convolution) if self.affines else weight
        activation, slopes = activation_of(self.activation, self.channels)
        return convolution._replace(activation=activation), Filters(freeze(weight), freeze(shift), slopes)
