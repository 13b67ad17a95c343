"""The steps that stand for several layers at inference."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from demitasse.backends.filters import Filters
from demitasse.backends.layout import Spec
from demitasse.backends.program import Buffer, Program
from demitasse.backends.windows import Activation, Window
from demitasse.net.layers import activations, arithmetic, linear, normalisation, pooling
from demitasse.net.layers.base import Layer, as_tuple
from demitasse.net.limits import Shape
from demitasse.ops import inference
from demitasse.ops.convolution import convolve_twice

_POINT = Window((1, 1), (1, 1), (0, 0))


def _affine(layer: Layer) -> tuple[Tensor | float, Tensor | float]:
    """What a layer multiplies each channel by, and then adds."""
    if isinstance(layer, normalisation.BatchNorm):
        mean, variance = layer.statistics()
        return (scale := (variance + layer.p.eps).rsqrt()), -mean * scale
    first, *rest = layer.tensors()
    return (first, rest[0] if rest else 0.0) if isinstance(layer, arithmetic.Scale) else (1.0, first)


def _activation(layer: Layer | None) -> Activation:
    if isinstance(layer, activations.PReLU):
        return Activation(layer.tensors()[0].detach().flatten().clone())
    return (
        Activation()
        if layer is None
        else Activation(0.0, 6.0)
        if isinstance(layer, activations.ReLU6)
        else Activation(layer.p.negative_slope)
    )


class Chain(NamedTuple):
    """Layers that make one convolution, in their order. Without a convolution of their own, it is the identity."""

    convolution: linear.Convolution | None
    affines: tuple[Layer, ...]
    activation: Layer | None

    @torch.no_grad()
    def folded(self) -> inference.Convolution:
        if self.convolution:
            (weight, bias), window, groups = (
                self.convolution.weight_and_bias(),
                self.convolution.window,
                self.convolution.groups,
            )
        else:
            groups, window = len(self.affines[0].tensors()[0]), _POINT
            weight, bias = torch.ones(groups, 1, 1, 1, dtype=torch.float32, device="cpu"), None
        scale = weight.new_ones(len(weight))
        shift = 0 * scale if bias is None else bias.clone()
        for factor, term in map(_affine, self.affines):
            scale, shift = scale * factor, shift * factor + term
        weight = weight * scale.view(-1, 1, 1, 1) if self.affines else weight.detach()
        return inference.Convolution(weight, shift, window, groups, _activation(self.activation))

    def shape(self, x: Shape) -> Shape:
        return self.convolution.shapes(x)[0] if self.convolution else x


class Step(Protocol):
    """It stands for several layers."""

    layer: Layer  # The first of them.

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]: ...

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The same, on operations that have a gradient."""


class Pool(NamedTuple):
    layer: pooling.Pooling

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        shape = inputs[0].spec.shape
        y, how = program.new(self.layer.shapes(shape)[0]), self.layer.pool_for(shape)
        inference.add_pooling(program, inputs[0], y, Window(how.kernel, how.stride, how.pad), how.method == "AVE")
        return [y]

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        return as_tuple(self.layer.forward(*inputs))


class Convolve:
    """A second input is a residual. It gives its result as often as `copies`, so that their gradients come apart."""

    def __init__(
        self, layer: Layer, chain: Chain, folded: inference.Convolution, pool: Pool | None, copies: int
    ) -> None:
        self.layer, self.chain, self.folded, self.pool, self._copies = layer, chain, folded, pool, copies

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        y, residual = program.new(self.chain.shape(inputs[0].spec.shape)), next(iter(inputs[1:]), None)
        if residual and residual.spec.shape != y.spec.shape:
            raise NotImplementedError("the kernels do not broadcast")
        self.folded.add_to(program, inputs[0], y, 0, residual)
        return [*(self.pool.add_to(program, y) if self.pool else [y])] * self._copies

    @functools.cached_property
    def _filters(self) -> Filters:
        """For the 3×3 convolution, with the pooling if it can do that."""
        (own,), how = self.folded.filters, self.pool.layer.pool if self.pool else None
        if how and how[:4] == ("MAX", (2, 2), (2, 2), (0, 0)):
            return Filters(own.weight, own.bias, own.fused._replace(pooling="max", rounds_up=how.rounds_up))
        return own

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        (x, *residual), pool = inputs, self.pool
        if self.folded.fused and self.folded.groups == 1 and not residual and min(x.shape[2:]) > 2:
            (y, twin), pool = convolve_twice(x, self._filters), None if self._filters.fused.pooling else pool
        else:
            y = twin = self.folded.reference(
                self.chain.convolution.filled_up(x) if self.chain.convolution else x, *residual
            )
        return [*pool.recorded(y)] * self._copies if pool else [y, twin][: self._copies]


class Join(NamedTuple):
    """A Concat of channels. Each input goes through its convolution, if it has one, straight into the result."""

    layer: Layer
    parts: Sequence[Convolve | None]

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        pairs = list(zip(self.parts, inputs, strict=True))
        tops = [part.chain.shape(x.spec.shape) if part else x.spec.shape for part, x in pairs]
        y, first = program.new(self.layer.shapes(*tops)[0]), 0
        for (part, x), top in zip(pairs, tops, strict=True):
            if part:
                part.folded.add_to(program, x, y, first, None)
            else:
                inference.add_pooling(program, x, y, _POINT, True, first)  # The average of one value is a copy.
            first += top[1]
        return [y]

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        return [torch.cat([part.recorded(x)[0] if part else x for part, x in zip(self.parts, inputs, strict=True)], 1)]


class Heads(NamedTuple):
    """A Concat of inputs that are each permuted to channels-last and then reshaped, which moves nothing."""

    layer: Layer
    views: Sequence[tuple[Layer, Layer]]

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        pairs = list(zip(self.views, inputs, strict=True))
        tops = [reshape.shapes(*permute.shapes(x.spec.shape))[0] for (permute, reshape), x in pairs]
        shape, first = self.layer.shapes(*tops)[0], 0
        if any(x.spec.shape[0] != shape[0] for x in inputs):
            raise NotImplementedError("samples are mixed")
        y = program.new(shape, interleaved=False)
        for x in inputs:
            rows = _as_rows(inference.interleaved(program, x))
            inference.add_pooling(program, rows, _as_rows(y), _POINT, True, first)
            first += rows.spec.channels
        return [y]

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        return [self.layer(*(reshape(permute(x)) for (permute, reshape), x in zip(self.views, inputs, strict=True)))]


def _as_rows(x: Buffer) -> Buffer:
    """Each sample as one pixel."""
    return Buffer(x.number, Spec((x.spec.shape[0], x.spec.size // x.spec.shape[0], 1, 1), x.spec.dtype, True))
