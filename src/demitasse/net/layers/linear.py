"""Convolutions and products"""

import functools
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends import descriptions
from demitasse.backends.descriptions import Filters, Window
from demitasse.net.layers.base import Elementwise, Layer, built_in
from demitasse.net.layers.checks import (
    MANY,
    axis_of,
    check_padded,
    count,
    if_large,
    indices,
    per_axis,
    require,
    require_same,
)
from demitasse.net.limits import Shape, show
from demitasse.ops.layers import gram
from demitasse.ops.nets import convolution


class _Weighted(Layer):
    bottoms = tops = 1, 1

    def setup(self) -> None:
        require(self.p.num_output, "it needs num_output")
        self._declare()

    def _declare(self) -> None:
        self.declare("weight", self.p.weight_filler)
        if self.p.bias_term:
            self.declare("bias", self.p.bias_filler)

    def weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        weight, *bias = self.tensors()
        return weight, bias[0] if bias else None


def _padding(window: Window) -> Shape:
    """The most that a padded copy adds to each axis."""
    return tuple(max(2 * pad, extent) for pad, extent in zip(window.pad, window.extent, strict=True))


@functools.lru_cache(1024)
def _top_shape(shape: Shape, axis: int, outputs: int, own: descriptions.Convolution) -> Shape:
    window, sides = own.window, own.sides(shape[axis + 1 :])
    if min(sides + shape[axis:]) <= 0:
        raise InputError(f"its bottom of {show(shape)} is too small for its kernel")
    check_padded(shape, _padding(window))
    return *shape[:axis], outputs, *sides


@built_in("Convolution")
class Convolution(_Weighted):
    """Over one, two or three axes."""

    section = "convolution_param"
    bottoms = tops = 1, MANY
    convolution = descriptions.Convolution(Window((), (), ()), 0)  # Known from the first input on.
    _fitted = 0, 0  # The sliding axes and the input channels of that input.

    def _describe(self, axes: int, groups: int) -> descriptions.Convolution:
        fields = ("kernel_size", None, 1), ("stride", 1, 1), ("pad", 0, 0), ("dilation", 1, 1)
        window = Window(*(per_axis(self.p, field, axes, default, least) for field, default, least in fields))
        return self.convolution._replace(window=window, groups=groups)

    def _copied_padding(self) -> Shape:
        """PyTorch's convolution makes no padded copy, but for a kernel that overhangs."""
        window = self.convolution.window
        return _padding(window) if convolution.has_kernel(self.convolution) else window.extent

    def _channels(self, inputs: int) -> tuple[int, int]:
        """Its outputs and groups."""
        return self.p.num_output, self.p.group

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_same(*bottoms)
        require(len(bottoms) == len(self.top_names), "it needs a top for each bottom")
        axis = axis_of(self.p.axis, bottoms[0])
        axes, inputs = len(bottoms[0]) - axis - 1, bottoms[0][axis]
        if self.blob_shapes and (axes, inputs) == self._fitted:
            return self.blob_shapes
        if not 1 <= axes <= 3 or (self.blob_shapes and axes != self._fitted[0]):
            expected = self._fitted[0] if self.blob_shapes else "1 to 3"
            raise InputError(f"it slides over {expected} axes, but its bottom is {show(bottoms[0])}")
        outputs, groups = self._channels(inputs)
        if not (inputs and groups and inputs % groups == outputs % groups == 0):
            raise InputError(f"{groups} groups do not divide {inputs} input channels and {outputs} outputs")
        own = self._describe(axes, groups)
        if not self.blob_shapes:  # An input that is refused later must change nothing.
            self.convolution, self._fitted = own, (axes, inputs)
            self.large_padding = if_large(self._copied_padding())
        sides = (inputs, outputs // groups) if own.transposed else (outputs, inputs // groups)
        return [(*sides, *own.window.kernel), (outputs,)][: len(self.declared)]

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        shape, axis = bottoms[0], axis_of(self.p.axis, bottoms[0])
        return [_top_shape(shape, axis, self._channels(shape[axis])[0], self.convolution)] * len(bottoms)

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 2 * sum(map(count, tops)) * count(self.tensors()[0].shape[1:])

    def receptive_window(self) -> Window | None:
        return self.convolution.window if self.p.axis == 1 and not self.convolution.transposed else None

    def _slide(self, x: Tensor) -> Tensor:
        return convolution.reference(x, Filters(*self.weight_and_bias()), self.convolution)

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        axis = axis_of(self.p.axis, bottoms[0].shape)
        if axis == 1:
            return tuple(map(self._slide, bottoms))
        tops = [self._slide(x.reshape(count(x.shape[:axis]), *x.shape[axis:])) for x in bottoms]
        return tuple(y.view(*bottoms[0].shape[:axis], *y.shape[1:]) for y in tops)


@built_in("ConvolutionDepthwise", "DepthwiseConvolution")
class Depthwise(Convolution):
    def setup(self) -> None:
        self._declare()

    def _channels(self, inputs: int) -> tuple[int, int]:
        return self.p.num_output or inputs, inputs


@built_in("Deconvolution")
class Deconvolution(Convolution):
    """Over one, two or three axes."""

    convolution = Convolution.convolution._replace(transposed=True)

    def _copied_padding(self) -> Shape:
        return self.convolution.window.kernel

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return super().flops(tops, bottoms)


@built_in("Im2col")
class Im2col(Convolution):
    bottoms = tops = 1, 1

    def setup(self) -> None:
        pass

    def _channels(self, inputs: int) -> tuple[int, int]:
        return inputs * count(self.convolution.window.kernel), 1

    def _copied_padding(self) -> Shape:
        return _padding(self.convolution.window)

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 0

    def _slide(self, x: Tensor) -> Tensor:
        axes, window = x.ndim - 2, self.convolution.window
        x = F.pad(convolution.with_overhang(x, window), [pad for pad in reversed(window.pad) for _ in range(2)])
        for axis, (extent, stride, dilation) in enumerate(
            zip(window.extent, window.stride, window.dilation, strict=True)
        ):
            x = x.unfold(2 + axis, extent, stride)[..., ::dilation]
        return x.permute(0, 1, *range(2 + axes, 2 + 2 * axes), *range(2, 2 + axes)).flatten(1, 1 + axes)


@built_in("InnerProduct")
class InnerProduct(_Weighted):
    section = "inner_product_param"

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        weight = self.p.num_output, count(bottoms[0][axis_of(self.p.axis, bottoms[0]) :])
        return [weight[::-1] if self.p.transpose else weight, weight[:1]][: len(self.declared)]

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [(*bottoms[0][: self.p.axis], self.p.num_output)]

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 2 * count(bottoms[0]) * self.p.num_output

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight_and_bias()
        return F.linear(x.flatten(self.p.axis), weight.T if self.p.transpose else weight, bias)


@built_in("Embed")
class Embed(_Weighted):
    section = "embed_param"

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        require(self.p.input_dim, "it needs input_dim")
        return [(self.p.input_dim, self.p.num_output), (self.p.num_output,)][: len(self.declared)]

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [(*bottoms[0], self.p.num_output)]

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight_and_bias()
        y = F.embedding(indices(x, self.p.input_dim, "an index"), weight)
        return y if bias is None else y + bias


@built_in("Gram")
class Gram(Elementwise):
    section = "gram_param"

    def setup(self) -> None:
        gradient: gram.Gradient = "unscaled" if self.p.disable_scaling_on_gradient else "exact"
        self._arguments = self.p.axis, self.p.alpha, self.p.beta, None, gradient
        gram.lower(*self._arguments)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        axis = axis_of(self.p.axis, bottoms[0])
        require(axis, "axis must not be the first")
        return [(*bottoms[0][:axis], bottoms[0][axis - 1])]

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 2 * count(bottoms[0]) * tops[0][-1]

    def forward(self, x: Tensor) -> Tensor:
        return gram.gram(x, *self._arguments)
