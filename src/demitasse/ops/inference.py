"""Convolution with any window, and pooling, for CPU float32 that needs no gradient. Private."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse import backends
from demitasse.backends.filters import Filters, Fused
from demitasse.backends.program import Buffer, Program
from demitasse.backends.windows import Activation, Window


def _kernels(name: str) -> ModuleType:
    return backends.kernels("numba", name)


class Convolution:
    """`activation(convolution(x) + bias + residual)`. Its tensors must never change, as packed copies are kept."""

    def __init__(self, weight: Tensor, bias: Tensor, window: Window, groups: int, activation: Activation) -> None:
        self.weight, self.bias, self.window, self.groups, self.activation = weight, bias, window, groups, activation
        self._is_depthwise = groups == len(weight) and weight.shape[1] == 1

    def reference(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = F.conv2d(x, self.weight, self.bias, *self.window[1:], self.groups)
        y, (slope, cap) = y if residual is None else y + residual, self.activation
        if isinstance(slope, Tensor):
            return F.prelu(y, slope)
        return (
            y
            if slope == 1
            else F.leaky_relu(y, slope)
            if slope
            else y.relu_()
            if cap == torch.inf
            else F.hardtanh(y, 0, cap)
        )

    @functools.cached_property
    def fused(self) -> Fused | None:
        """What it is to the 3×3 convolution, if that can run it."""
        kernel, stride, pad, dilation = self.window
        fits = kernel + stride + dilation == (3, 3, 1, 1, 1, 1) and max(pad) <= 2 and not self._is_depthwise
        is_relu = self.activation.is_plain(0)
        return Fused((pad[0], pad[1]), is_relu) if fits and (is_relu or self.activation.is_plain(1)) else None

    @functools.cached_property
    def filters(self) -> list[Filters]:
        """For each group."""
        assert self.fused
        parts = zip(self.weight.chunk(self.groups), self.bias.chunk(self.groups), strict=True)
        return [Filters(weight, bias, self.fused) for weight, bias in parts]

    @functools.cached_property
    def _packed(self) -> tuple[Any, Tensor, Tensor]:
        kernels = _kernels("depthwise" if self._is_depthwise else "direct")
        return (
            kernels,
            kernels.pack(self.weight, self.groups),
            _kernels("sliding").bias_and_slopes(self.bias, self.activation),
        )

    def _add_winograd(self, program: Program, x: Buffer, y: Buffer, first: int) -> None:
        (outputs, inputs), x = self.filters[0].weight.shape[:2], interleaved(program, x)
        for group, filters in enumerate(self.filters):
            run = _kernels("convolution").forward_into(x.spec, y.spec, filters, group * inputs, first + group * outputs)
            program.add(run, x, y)

    def add_to(self, program: Program, x: Buffer, y: Buffer, first: int, residual: Buffer | None) -> None:
        """It writes the channels of `y` from `first` on."""
        own, window = y.spec._replace(shape=(y.spec.shape[0], len(self.bias), *y.spec.shape[2:])), self.window
        if self.fused and not residual and _kernels("convolution").is_quicker(x.spec, own, self.groups):
            return self._add_winograd(program, x, y, first)
        if self._is_depthwise:
            x = interleaved(program, x)
        else:
            axes = zip(x.spec.shape[2:], window.extent, window.pad, strict=True)
            x = interleaved(program, x, window.pad, [max(side + 2 * pad, extent) for side, extent, pad in axes])
        kernels, *packed = self._packed
        how = _kernels("sliding").ending(y.spec, len(self.bias), first, bool(residual), self.activation)
        run = kernels.forward(x.spec, y.spec, window, self.groups, *packed, how)
        program.add(run, x, interleaved(program, residual) if residual else x, y)


def interleaved(program: Program, x: Buffer, pad: Sequence[int] = (0, 0), sides: Sequence[int] = ()) -> Buffer:
    """`x` as channels-last, with zeros above it and to its left, and then on to the given height and width."""
    shape = (*x.spec.shape[:2], *(sides or x.spec.shape[2:]))
    if x.spec.interleaved and shape == x.spec.shape:
        return x
    y = program.new(shape)
    program.add(_kernels("staging").forward(x.spec, y.spec, *pad), x, y)
    return y


def add_pooling(program: Program, x: Buffer, y: Buffer, window: Window, averages: bool, first: int = 0) -> None:
    x = interleaved(program, x)
    program.add(_kernels("pooling").forward(x.spec, y.spec, window, averages, first), x, y)
