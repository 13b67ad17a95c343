"""The steps that stand for several layers at inference."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.backends.filters import Filters
from demitasse.backends.program import Buffer, Program
from demitasse.net.folding import Chain, Folded, activation_of
from demitasse.net.layers import linear
from demitasse.net.layers.base import Layer
from demitasse.net.steps import Pool, Step
from demitasse.ops.convolution import convolve_twice
from demitasse.ops.inference import kernels
from demitasse.ops.inference.arrangement import copy_channels, interleaved, planar, viewed
from demitasse.ops.inference.convolution import Convolution, Deconvolution


class Convolve(Step):
    """A second input is a residual. It gives its result as often as `copies`, so that their gradients come apart."""

    def __init__(self, layer: Layer, chain: Chain, folded: Folded, pool: Pool | None, copies: int) -> None:
        super().__init__(layer)
        self.chain, self.folded, self.pool, self._copies = chain, folded, pool, copies

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        shape, residual = self.chain.shape(inputs[0].spec.shape), inputs[1] if len(inputs) > 1 else None
        if shape[1] != self.chain.channels or (residual and residual.spec.shape != shape):
            raise NotImplementedError("the channels have changed, or the residual is broadcast")
        if isinstance(self.folded, Deconvolution):
            y = self.folded.result(program, inputs[0], shape)
        else:
            self.folded.add_to(program, inputs[0], y := program.new(shape), 0, residual)
        return [*(self.pool.add_to(program, y) if self.pool else [y])] * self._copies

    @functools.cached_property
    def _filters(self) -> Filters | None:
        """For the 3×3 convolution, if it is one, with the pooling if it can do that."""
        if not (isinstance(self.folded, Convolution) and self.folded.fused and self.folded.groups == 1):
            return None
        (own,), how = self.folded.filters, self.pool.layer.pool if self.pool else None
        if how and how[:4] == ("MAX", (2, 2), (2, 2), (0, 0)):
            return Filters(own.weight, own.bias, own.fused._replace(pooling="max", rounds_up=how.rounds_up))
        return own

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        (x, *residual), pool = inputs, self.pool
        if self._filters and not residual and min(x.shape[2:]) > 2:
            (y, twin), pool = convolve_twice(x, self._filters), None if self._filters.fused.pooling else pool
        elif self.chain.convolution and isinstance(self.folded, Convolution):
            y = twin = self.folded.reference(self.chain.convolution.filled_up(x), *residual)
        else:
            y = twin = self.chain.unfolded(*inputs)
        return [*pool.recorded(y)] * self._copies if pool else [y, twin][: self._copies]


class Multiply(Step):
    """An InnerProduct and its activation."""

    def __init__(self, layer: linear.InnerProduct, activation: Layer | None) -> None:
        super().__init__(layer)
        self._after, own, (weight, bias) = activation, activation_of(activation), layer.weight_and_bias()
        zeros = weight.detach().new_zeros(len(weight))
        self._constants = weight.detach(), zeros if bias is None else bias.detach(), zeros + own.slope
        self._how = kernels("sliding").ending(len(weight), len(weight), 0, False, own)

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        x, y = planar(program, inputs[0]), program.new(self.shape(*inputs), False)
        rows = y.spec.shape[0]
        program.add(kernels("inner_product").forward(rows, x.spec.size // rows, self._how), x, y, *self._constants)
        return [y]

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        y = self.layer.forward(*inputs)
        return [self._after.forward(y) if self._after else y]


class Join(Step):
    """A Concat of channels. Each input goes through its convolution, if it has one, straight into the result."""

    def __init__(self, layer: Layer, parts: Sequence[Convolve | None]) -> None:
        super().__init__(layer)
        self._parts = parts

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        pairs = list(zip(self._parts, inputs, strict=True))
        tops = [part.chain.shape(x.spec.shape) if part else x.spec.shape for part, x in pairs]
        y, first = program.new(self.layer.shapes(*tops)[0]), 0
        for (part, x), top in zip(pairs, tops, strict=True):
            if part and isinstance(part.folded, Convolution):
                part.folded.add_to(program, x, y, first, None)
            else:
                copy_channels(program, part.add_to(program, x)[0] if part else x, y, top[1], 0, first)
            first += top[1]
        return [y]

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        return [torch.cat([part.recorded(x)[0] if part else x for part, x in zip(self._parts, inputs, strict=True)], 1)]


class Heads(Step):
    """A Concat of inputs that are each permuted to channels-last and then reshaped, which moves nothing."""

    def __init__(self, layer: Layer, views: Sequence[tuple[Layer, Layer]]) -> None:
        super().__init__(layer)
        self._views = views

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        pairs = list(zip(self._views, inputs, strict=True))
        tops = [reshape.shapes(*permute.shapes(x.spec.shape))[0] for (permute, reshape), x in pairs]
        shape, first = self.layer.shapes(*tops)[0], 0
        if any(x.spec.shape[0] != shape[0] for x in inputs):
            raise NotImplementedError("samples are mixed")
        y = program.new(shape, interleaved=False)
        for x in inputs:
            rows = _as_rows(interleaved(program, x))
            copy_channels(program, rows, _as_rows(y), rows.spec.channels, 0, first)
            first += rows.spec.channels
        return [y]

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        return [self.layer(*(reshape(permute(x)) for (permute, reshape), x in zip(self._views, inputs, strict=True)))]


def _as_rows(x: Buffer) -> Buffer:
    """Each sample as one pixel."""
    return viewed(x, (x.spec.shape[0], x.spec.size // x.spec.shape[0]), True)
