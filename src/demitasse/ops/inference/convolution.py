"""Convolution with any window, and its transpose. Their tensors must never change, as packed copies are kept."""

import functools
import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.filters import Filters, Fused
from demitasse.backends.geometry import ceil_div
from demitasse.backends.program import Buffer, Program
from demitasse.backends.windows import Activation, Window
from demitasse.ops.inference import kernels
from demitasse.ops.inference.arrangement import framed, interleaved, unfolded

_WIDE_GROUP = 16  # Outputs of a group that fill the matrix kernel's vectors.


def _widened(weight: Tensor, groups: int) -> tuple[Tensor, int]:
    """Narrow groups, joined to their neighbours by weights of 0; and how many groups are left."""
    outputs = len(weight) // groups
    joined = max(n for n in range(1, max(_WIDE_GROUP // outputs, 1) + 1) if groups % n == 0)
    if joined == 1:
        return weight, groups
    wide = weight.new_zeros(groups // joined, joined, outputs, joined, *weight.shape[1:])
    wide.diagonal(0, 1, 3).copy_(weight.unflatten(0, (-1, joined, outputs)).movedim(1, -1))
    return wide.view(len(weight), -1, *weight.shape[2:]), groups // joined


class Convolution:
    """`activation(convolution(x) + bias + residual)`."""

    def __init__(self, weight: Tensor, bias: Tensor, window: Window, groups: int, activation: Activation) -> None:
        self.bias, self.window, self.activation = bias, window, activation
        self._is_depthwise = groups == len(weight) and weight.shape[1] == 1
        self.weight, self.groups = (weight, groups) if self._is_depthwise else _widened(weight, groups)
        self._outputs, self._inputs = self.weight.shape[:2]
        self._extent = window.extent

    def reference(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = F.conv2d(x, self.weight, self.bias, *self.window[1:], self.groups)
        y, (slope, cap) = y if residual is None else y + residual, self.activation
        if isinstance(slope, Tensor):
            return F.prelu(y, slope)
        if slope:
            return y if slope == 1 else F.leaky_relu(y, slope)
        return y.relu_() if cap == torch.inf else F.hardtanh(y, 0, cap)

    @functools.cached_property
    def fused(self) -> Fused | None:
        """What it is to the 3×3 convolution, if that can run it."""
        kernel, stride, pad, dilation = self.window
        fits = kernel + stride + dilation == (3, 3, 1, 1, 1, 1) and {*pad} <= {0, 1, 2} and not self._is_depthwise
        is_relu = self.activation.is_plain(0)
        return Fused((pad[0], pad[1]), is_relu) if fits and (is_relu or self.activation.is_plain(1)) else None

    @functools.cached_property
    def filters(self) -> list[Filters]:
        """For each group."""
        assert self.fused
        parts = zip(self.weight.chunk(self.groups), self.bias.chunk(self.groups), strict=True)
        return [Filters(weight, bias, self.fused) for weight, bias in parts]

    @functools.cached_property
    def _packed(self) -> tuple[Any, tuple[int, ...], Tensor, Tensor]:
        """The kernel's planner, the shape of its weights, those, and its other terms."""
        own = kernels("depthwise" if self._is_depthwise else "direct")
        weights = own.pack(self.weight, self.groups)
        return (
            own.forward,
            tuple(weights.shape),
            weights,
            kernels("sliding").bias_and_slopes(self.bias, self.activation),
        )

    def _suits_winograd(self, x: Buffer, y: Buffer) -> bool:
        if not self.fused or self.fused.sides(x.spec.shape) != y.spec.shape[2:]:
            return False
        return kernels("convolution").is_quicker(y.spec.shape, self._inputs, self._outputs // self.groups)

    def _add_winograd(self, program: Program, x: Buffer, y: Buffer, first: int) -> None:
        inputs, outputs = self._inputs, self._outputs // self.groups
        for n, filters in enumerate(self.filters):
            channels = range(n * inputs, (n + 1) * inputs), range(first + n * outputs, first + (n + 1) * outputs)
            launch, weights, bias = kernels("convolution").forward_into(x.spec, y.spec, filters, *channels)
            program.add(launch, x, x, weights, bias, y, y)

    def _padded(self, program: Program, x: Buffer, y: Buffer) -> Buffer:
        if self._is_depthwise or (self._extent == (1, 1) and self.window.pad == (0, 0)):
            return interleaved(program, x)
        axes = zip(x.spec.shape[2:], y.spec.shape[2:], self._extent, *self.window[1:3], strict=True)
        sides = [max(side + 2 * pad, (results - 1) * stride + extent) for side, results, extent, stride, pad in axes]
        return framed(program, x, self.window.pad, sides)

    def add_to(self, program: Program, x: Buffer, y: Buffer, first: int, residual: Buffer | None) -> None:
        """It writes the channels of `y` from `first` on."""
        if not residual and self._suits_winograd(x, y):
            return self._add_winograd(program, interleaved(program, x), y, first)
        (plan, packed, weights, terms), x = self._packed, self._padded(program, x, y)
        how = kernels("sliding").ending(y.spec.channels, self._outputs, first, bool(residual), self.activation)
        buffers = x, interleaved(program, residual) if residual else x, y
        program.add(plan(x.spec, y.spec, self.window, self.groups, packed, how), *buffers, weights, terms)


def _phases(weight: Tensor, axis: int, stride: int, pad: int) -> tuple[Tensor, int]:
    """Along one axis: a kernel for each result among `stride` in a row, on a new first axis; and their padding."""
    size = weight.shape[axis]
    before, after = (size - 1 - pad) // stride, (stride - 1 + pad) // stride
    taps = torch.arange(stride, device="cpu")[:, None] + pad - stride * torch.arange(-before, after + 1, device="cpu")
    taps = taps.where((taps >= 0) & (taps < size), size)
    return F.pad(weight.movedim(axis, -1), (0, 1))[..., taps].movedim(-2, 0).movedim(-1, axis), before


class Deconvolution:
    """Without dilation. Each place in a patch of stride by stride results is a convolution of its own."""

    def __init__(self, weight: Tensor, bias: Tensor, window: Window, groups: int, activation: Activation) -> None:
        """`weight` is `(outputs, inputs of a group, height, width)`."""
        self._stride, self._outputs = window.stride, len(bias)
        weight, left = _phases(weight, -1, window.stride[1], window.pad[1])
        weight, top = _phases(weight, -2, window.stride[0], window.pad[0])
        weight, own = weight.flatten(0, 1), Window(tuple(weight.shape[-2:]), (1, 1), (top, left))
        if groups == 1:  # One wide convolution is quicker than many narrow ones.
            slope, count = activation.slope, len(weight)
            slopes = slope.expand(len(bias)).repeat(count) if isinstance(slope, Tensor) else slope
            weight, bias = weight.flatten(0, 1)[None], bias.repeat(count)
            activation = Activation(slopes, activation.cap)
        self._parts = [Convolution(part, bias, own, groups, activation) for part in weight]

    def result(self, program: Program, x: Buffer, shape: tuple[int, ...]) -> Buffer:
        down, across = self._stride
        channels = down * across * self._outputs
        patches = program.new((shape[0], channels, ceil_div(shape[2], down), ceil_div(shape[3], across)))
        for first, part in zip(itertools.count(0, self._outputs), self._parts):
            part.add_to(program, x, patches, first, None)
        return framed(program, unfolded(program, patches, down, across), (0, 0), shape[2:])
