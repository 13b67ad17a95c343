"""Convolution with any window, and pooling, for CPU float32 that needs no gradient. Private; results are channels-last."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse import backends
from demitasse.backends.filters import Filters, Fused
from demitasse.backends.layout import Spec
from demitasse.backends.windows import Activation, Window

Run = Callable[[Tensor, Tensor, Tensor], None]  # Of the input, a residual and the result, all dense.


def _kernels(name: str) -> ModuleType:
    return backends.kernels("numba", name)


def spec(shape: tuple[int, ...]) -> Spec:
    return Spec(shape, torch.float32, True)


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

    def _by_winograd(self, x: Spec, y: Spec, first: int) -> Run:
        outputs, inputs = self.filters[0].weight.shape[:2]
        runs = [
            _kernels("convolution").forward_into(x, y, filters, group * inputs, first + group * outputs)
            for group, filters in enumerate(self.filters)
        ]

        def run(x: Tensor, _: Tensor, y: Tensor) -> None:
            for one in runs:
                one(x, y)

        return run

    def planned(self, x: Spec, y: Spec, first: int, has_residual: bool) -> Run:
        """It writes the channels of `y` from `first` on."""
        own = spec((y.shape[0], len(self.bias), *y.shape[2:]))
        if self.fused and not has_residual and _kernels("convolution").is_quicker(x, own, self.groups):
            return self._by_winograd(x, y, first)
        kernels, *packed = self._packed
        how = _kernels("sliding").ending(y, len(self.bias), first, has_residual, self.activation)
        return kernels.forward(x, y, self.window, self.groups, *packed, how)


def planned_pooling(x: Spec, y: Spec, window: Window, averages: bool) -> Callable[[Tensor, Tensor], None]:
    return _kernels("pooling").forward(x, y, window, averages)
