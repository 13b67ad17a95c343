"""Folds the layers after a convolution into its weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.backends.windows import Activation, Window
from demitasse.net.layers import activations, arithmetic, linear, normalisation
from demitasse.net.layers.base import Layer, as_tuple
from demitasse.net.limits import Shape
from demitasse.ops.inference.convolution import Convolution, Deconvolution

Folded = Convolution | Deconvolution
_POINT = Window((1, 1), (1, 1), (0, 0))


def _affine(layer: Layer) -> tuple[Tensor | float, Tensor | float]:
    """What a layer multiplies each channel by, and then adds."""
    if isinstance(layer, normalisation.BatchNorm):
        mean, variance = layer.statistics()
        return (scale := (variance + layer.p.eps).rsqrt()), -mean * scale
    first, *rest = layer.tensors()
    return (first, rest[0] if rest else 0.0) if isinstance(layer, arithmetic.Scale) else (1.0, first)


def activation_of(layer: Layer | None) -> Activation:
    if layer is None:
        return Activation()
    if isinstance(layer, activations.PReLU):
        return Activation(layer.tensors()[0].detach().flatten().clone())
    return Activation(0.0, 6.0) if isinstance(layer, activations.ReLU6) else Activation(layer.p.negative_slope)


class Chain(NamedTuple):
    """Layers that make one convolution, in their order. Without a convolution of their own, it is the identity."""

    convolution: linear.Convolution | None
    affines: tuple[Layer, ...]
    activation: Layer | None
    channels: int  # Of the result.

    def _weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        if self.convolution is None:
            return torch.ones(self.channels, 1, 1, 1, dtype=torch.float32, device="cpu"), None
        weight, bias = self.convolution.weight_and_bias()
        if isinstance(self.convolution, linear.Deconvolution):
            weight = weight.unflatten(0, (self.convolution.groups, -1)).transpose(1, 2).flatten(0, 1)
        return weight, bias

    @torch.no_grad()
    def folded(self) -> Folded:
        weight, bias = self._weight_and_bias()
        scale = weight.new_ones(self.channels)
        shift = 0 * scale if bias is None else bias.clone()
        for factor, term in map(_affine, self.affines):
            scale, shift = scale * factor, shift * factor + term
        weight = weight * scale.view(-1, 1, 1, 1) if self.affines else weight.detach()
        own = self.convolution
        window, groups = (own.window, own.groups) if own else (_POINT, self.channels)
        kind = Deconvolution if isinstance(own, linear.Deconvolution) else Convolution
        return kind(weight, shift, window, groups, activation_of(self.activation))

    def shape(self, x: Shape) -> Shape:
        return self.convolution.shapes(x)[0] if self.convolution else x

    def unfolded(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Layer by layer."""
        for layer in filter(None, (self.convolution, *self.affines)):
            (x,) = as_tuple(layer.forward(x))
        x = x if residual is None else x + residual
        return self.activation.forward(x) if self.activation else x
