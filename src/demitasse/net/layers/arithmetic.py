"""Arithmetic"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.descriptions import POINT, Window
from demitasse.net.layers.base import Elementwise, Layer, Pointwise, built_in
from demitasse.net.layers.checks import MANY, axis_of, count, require, require_same
from demitasse.net.limits import Shape, show

_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"SUM": torch.add, "PROD": torch.mul, "MAX": torch.maximum}


@built_in("Eltwise")
class Eltwise(Pointwise):
    """An axis of size 1 is broadcast."""

    section, bottoms = "eltwise_param", (2, MANY)

    def setup(self) -> None:
        require(not self.p.coeff or self.p.operation == "SUM", f"coeff is for SUM, not for {self.p.operation}")
        require(len(self.p.coeff) in (0, len(self.bottom_names)), "it needs a coeff for each bottom, or none")

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        if len(set(bottoms)) == 1:
            return bottoms[:1]
        require_same(*bottoms, by=len)
        sizes = [set(sides) - {1} or {1} for sides in zip(*bottoms, strict=True)]
        require(all(len(sides) == 1 for sides in sizes), f"its bottoms do not match: {', '.join(map(show, bottoms))}")
        return [tuple(map(min, sizes))]

    def forward(self, *bottoms: Tensor) -> Tensor:
        terms = [x if c == 1 else x * c for x, c in zip(bottoms, self.p.coeff, strict=False)] or bottoms
        return functools.reduce(_OPERATIONS[self.p.operation], terms)


@built_in("Bias")
class Bias(Elementwise):
    section, bottoms = "bias_param", (1, 2)

    def setup(self) -> None:
        if len(self.bottom_names) == 1:
            self.declare("bias", self.p.filler)

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        shape = bottoms[0]
        axes = len(bottoms[1]) if len(bottoms) == 2 else self.p.num_axes
        axis = axis_of(self.p.axis, shape) if axes else 0
        if not -1 <= axes <= len(shape) - axis:
            raise InputError(f"{axes} axes from axis {axis} on are outside {show(shape)}")
        own = shape[axis:] if axes == -1 else shape[axis : axis + axes]
        if bottoms[1:] not in ((), (own,)):
            raise InputError(f"its second bottom must be {show(own)}, but is {show(bottoms[-1])}")
        return [own] * len(self.declared)

    def scales_each_channel(self) -> bool:
        """Whether it scales and shifts each channel by numbers of its own."""
        return (len(self.bottom_names), self.p.axis, self.p.num_axes) == (1, 1, 1)

    def receptive_window(self) -> Window | None:
        return POINT if self.scales_each_channel() else None

    def _aligned(self, v: Tensor, x: Tensor) -> Tensor:
        return v.reshape(*v.shape, *[1] * (x.ndim - self.p.axis % x.ndim - v.ndim)) if v.ndim else v

    def forward(self, x: Tensor, *given: Tensor) -> Tensor:
        return x + self._aligned([*given, *self.tensors()][0], x)


@built_in("Scale")
class Scale(Bias):
    section = "scale_param"

    def setup(self) -> None:
        if len(self.bottom_names) == 1:
            self.declare("weight", self.p.filler if "filler" in self.p.given else 1)
        if self.p.bias_term:
            self.declare("bias", self.p.bias_filler)

    def forward(self, x: Tensor, *given: Tensor) -> Tensor:
        scale, *bias = (self._aligned(v, x) for v in (*given, *self.tensors()))
        return torch.addcmul(bias[0], x, scale) if bias else x * scale


@built_in("Axpy")
class Axpy(Layer):
    bottoms, tops = (3, 3), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        a, x, y = bottoms
        require_same(x, y)
        require(a[:2] == x[:2] and count(a[2:]) == 1, f"its first bottom of {show(a)} is not one value for each plane")
        return [x]

    def forward(self, a: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(y, a.reshape(*x.shape[:2], *[1] * (x.ndim - 2)), x)


@built_in("Scalar")
class Scalar(Elementwise):
    """The gradient is the true one, or with `passthrough_gradient` the top's."""

    section = "scalar_param"

    def forward(self, x: Tensor) -> Tensor:
        y = x * self.p.value if self.p.operation == "MUL" else x + self.p.value
        return y.detach() + (x - x.detach()) if self.p.passthrough_gradient and x.requires_grad else y


@built_in("Reduction")
class Reduction(Elementwise):
    section = "reduction_param"

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [bottoms[0][: axis_of(self.p.axis, bottoms[0])]]

    def forward(self, x: Tensor) -> Tensor:
        rows, operation = x.flatten(self.p.axis), self.p.operation
        terms = rows.abs() if operation == "ASUM" else rows.square() if operation == "SUMSQ" else rows
        return (terms.mean(-1) if operation == "MEAN" else terms.sum(-1)) * self.p.coeff
