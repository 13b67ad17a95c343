"""Convolutions and products"""

import functools
from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.windows import Window
from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import MANY, axis_of, count, indices, require, require_same
from demitasse.net.layers.windows import check_padded, per_axis
from demitasse.net.limits import Shape, show
from demitasse.ops.convolution import widely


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


@functools.lru_cache(1024)
def _slid(shape: Shape, axis: int, outputs: int, window: Window, side: Callable[..., int]) -> Shape:
    extent = window.extent
    sides = tuple(map(side, shape[axis + 1 :], extent, window.stride, window.pad))
    if min(sides + shape[axis:]) <= 0:
        raise ValueError(f"its bottom of {show(shape)} is too small for its kernel")
    check_padded(shape, tuple(max(2 * pad, size) for pad, size in zip(window.pad, extent, strict=True)))
    return *shape[:axis], outputs, *sides


@built_in("Convolution")
class Convolution(_Weighted):
    """Over one, two or three axes."""

    section = "convolution_param"
    bottoms = tops = 1, MANY
    window, groups = Window((), (), ()), 0  # Known from the first input on.

    def _measure(self, bottoms: Sequence[Shape]) -> int:
        """Settle the window, which depends on the number of axes, and give the channels' axis."""
        require_same(*bottoms)
        require(len(bottoms) == len(self.top_names), "it needs a top for each bottom")
        axis = axis_of(self.p.axis, bottoms[0])
        if not 1 <= (axes := len(bottoms[0]) - axis - 1) <= 3:
            raise ValueError(f"it slides over 1 to 3 axes, but its bottom is {show(bottoms[0])}")
        if axes != len(self.window.kernel):
            fields = ("kernel_size", None, 1), ("stride", 1, 1), ("pad", 0, 0), ("dilation", 1, 1)
            self.window = Window(*(per_axis(self.p, field, axes, default, least) for field, default, least in fields))
        return axis

    def _channels(self, inputs: int) -> tuple[int, int]:
        """Its outputs and groups."""
        return self.p.num_output, self.p.group

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        inputs = bottoms[0][self._measure(bottoms)]
        outputs, groups = self._channels(inputs)
        if not (inputs and groups and inputs % groups == outputs % groups == 0):
            raise ValueError(f"{groups} groups do not divide {inputs} input channels and {outputs} outputs")
        if groups != self.groups:  # Setting a module's attribute is slow.
            self.groups = groups
        return [(*self._weight_sides(inputs, outputs), *self.window.kernel), (outputs,)][: len(self.declared)]

    def _weight_sides(self, inputs: int, outputs: int) -> Shape:
        return outputs, inputs // self.groups

    @staticmethod
    def _side(side: int, extent: int, stride: int, pad: int) -> int:
        return int((side + 2 * pad - extent) / stride) + 1  # Rounded towards zero, as in C.

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        shape, axis = bottoms[0], axis_of(self.p.axis, bottoms[0])
        return [_slid(shape, axis, self._channels(shape[axis])[0], self.window, self._side)] * len(bottoms)

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 2 * sum(map(count, tops)) * count(self.tensors()[0].shape[1:])

    def filled_up(self, x: Tensor) -> Tensor:
        """A kernel that overhangs the padded input reads zeros there."""
        lacking = [
            e - 2 * p - side for side, e, p in zip(x.shape[2:], self.window.extent, self.window.pad, strict=True)
        ]
        if any(amount > 0 for amount in lacking):
            return F.pad(x, [edge for amount in reversed(lacking) for edge in (0, max(amount, 0))])
        return x

    def _slide(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        convolve, (_, stride, pad, dilation) = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3], self.window
        return convolve(self.filled_up(x), weight, bias, stride, pad, dilation, self.groups)

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        axis = axis_of(self.p.axis, bottoms[0].shape)
        if axis == 1:
            return tuple(widely(self._slide, x, *self.tensors()) for x in bottoms)
        tops = [
            widely(self._slide, x.reshape(count(x.shape[:axis]), *x.shape[axis:]), *self.tensors()) for x in bottoms
        ]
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

    def _weight_sides(self, inputs: int, outputs: int) -> Shape:
        return inputs, outputs // self.groups

    @staticmethod
    def _side(side: int, extent: int, stride: int, pad: int) -> int:
        return stride * (side - 1) + extent - 2 * pad

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return super().flops(tops, bottoms)

    def _slide(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        spread = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[x.ndim - 3]
        _, stride, pad, dilation = self.window
        return spread(x, weight, bias, stride, pad, 0, self.groups, dilation)


@built_in("Im2col")
class Im2col(Convolution):
    bottoms = tops = 1, 1

    def setup(self) -> None:
        pass

    def _channels(self, inputs: int) -> tuple[int, int]:
        return inputs * count(self.window.kernel), 1

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 0

    def _slide(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        axes, window = x.ndim - 2, self.window
        x = F.pad(self.filled_up(x), [pad for pad in reversed(window.pad) for _ in range(2)])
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
