"""Convolution, with the bias, residual, activation and pooling after it.

The backward kernel is Winograd's, and gives the input's gradient alone. For that it needs no saved input, only the
*ReLU mask*: a byte for each window of 2×2 sums, whose bit `2 i + j` says whether the gradient flows back to `(i, j)`.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse._support.torch_private import has_cpu_products, is_exporting
from demitasse.backends.descriptions import POINT, Activation, Convolution, Filters, Window
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec
from demitasse.ops.nets import pooling
from demitasse.ops.operation import Arguments, Call, Gradients, Inputs, Operation

# The 16-bit types that the processor has no products for. PyTorch's convolutions are then 50 times slower.
EMULATED_ON_CPU = {dtype for dtype in (torch.bfloat16, torch.float16) if not has_cpu_products(dtype)}
_MOST_PAD = 256  # The kernels work on a padded copy, which past this would be mostly zeros.
_MOST_PLACES = 64  # In a patch of a transposed convolution in groups, each of which is a launch.


def with_overhang(x: Tensor, window: Window) -> Tensor:
    """A kernel that overhangs the padded input reads zeros there."""
    lacking = [
        extent - 2 * pad - side for side, extent, pad in zip(x.shape[2:], window.extent, window.pad, strict=True)
    ]
    if any(amount > 0 for amount in lacking):
        return F.pad(x, [edge for amount in reversed(lacking) for edge in (0, max(amount, 0))])
    return x


def _sums(x: Tensor, weight: Tensor, bias: Tensor | None, convolution: Convolution) -> Tensor:
    window, groups = convolution.window, convolution.groups
    if x.is_cpu and x.dtype in EMULATED_ON_CPU and not is_exporting():
        return _sums(x.float(), weight.float(), bias if bias is None else bias.float(), convolution).to(x.dtype)
    if convolution.transposed:
        spread = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[x.ndim - 3]
        return spread(x, weight, bias, window.stride, window.pad, 0, groups, window.dilation)
    if window == POINT and groups == weight.shape[0] == x.shape[1] > 1 and bias is not None:
        return torch.addcmul(bias[:, None, None], x, weight[:, 0])  # A scale and a shift, at which conv2d is slow.
    slide = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return slide(with_overhang(x, window), weight, bias, window.stride, window.pad, window.dilation, groups)


def activated(y: Tensor, activation: Activation, slopes: Tensor | None) -> Tensor:
    """`y` may be overwritten."""
    slope, cap = activation
    if slopes is not None:
        return F.prelu(y, slopes)
    if slope:
        return y if slope == 1 else F.leaky_relu(y, slope)
    return y.relu_() if cap == math.inf else F.hardtanh(y, 0, cap)


def reference(x: Tensor, filters: Filters, convolution: Convolution, residual: Tensor | None = None) -> Tensor:
    """Over one, two or three axes."""
    y = _sums(x, filters.weight, filters.bias, convolution)
    y = activated(y if residual is None else y + residual, convolution.activation, filters.slopes)
    return pooling.reference(y, convolution.pooling) if convolution.pooling else y


def has_kernel(convolution: Convolution) -> bool:
    kernel, stride, pad, dilation = convolution.window
    if len(kernel) != 2 or max(pad) > _MOST_PAD:
        return False
    if not convolution.transposed:
        return True
    has_few_places = convolution.groups == 1 or stride[0] * stride[1] <= _MOST_PLACES
    return has_few_places and dilation == (1, 1) and stride[0] <= kernel[0] and stride[1] <= kernel[1]


def has_backward_kernel(convolution: Convolution) -> bool:
    """Without a residual."""
    return convolution.suits_winograd and convolution.groups == 1


def result_shape(x: Any, filters: Filters, convolution: Convolution) -> tuple[int, ...] | None:
    """If the kernels take this input with these filters."""
    weight, groups = filters.weight.shape, convolution.groups
    if len(x.shape) != 4 or weight[2:] != convolution.window.kernel or not has_kernel(convolution):
        return None
    inputs, outputs = (weight[0], weight[1] * groups) if convolution.transposed else (weight[1] * groups, weight[0])
    by_channel = filters.bias.shape, (outputs,) if filters.slopes is None else filters.slopes.shape
    if inputs != x.shape[1] or weight[0] % groups or by_channel != ((outputs,), (outputs,)):
        return None
    sides = convolution.unpooled_sides(x.shape[2:])
    if convolution.pooling and min(sides) > 0:
        sides = convolution.pooling.sides(sides)
    return (x.shape[0], outputs, *sides) if min(sides) > 0 else None


class _Convolve(Operation):
    """Its inputs are `x`, the filters and the residual. Its arguments are the convolution, and whether to give the
    result twice."""

    name, differentiates, saves = "convolution", (0,), slice(1, 2)

    def reference(self, x: Tensor, weight: Tensor, bias: Tensor, slopes: Any, residual: Any, *arguments: Any) -> Any:
        convolution, twice = arguments
        y = reference(x, Filters(weight, bias, slopes), convolution, residual)
        return (y, y) if twice else y

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        (x, weight, bias, slopes, residual), (convolution, _) = inputs, arguments
        fits = result_shape(x, Filters(weight, bias, slopes), convolution)
        if not (fits and super().has_kernel(inputs, arguments, needs_gradient)):
            return False
        if residual is None:
            return not needs_gradient or has_backward_kernel(convolution)
        sums = x.shape[0], bias.shape[0], *convolution.unpooled_sides(x.shape[2:])
        return residual.shape == sums and not (needs_gradient or convolution.transposed)

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        (x, weight, bias, slopes, residual), (convolution, twice) = inputs, arguments
        y = plan.new(Spec((x.shape[0], bias.shape[0], *convolution.sides(x.shape[2:])), x.dtype, True))
        mask = self.kernels(plan).forward(plan, x, Filters(weight, bias, slopes), residual, y, convolution, records)
        return (y, y) if twice else (y,), (mask,) if mask else ()

    def plan_backward(
        self, plan: Plan, saved: Inputs, dys: Inputs, dxs: Sequence[Buffer], arguments: Arguments
    ) -> None:
        weight, mask = (*saved, None)[:2]
        self.kernels(plan).backward(plan, weight, mask, [dy for dy in dys if dy], dxs[0], arguments[0])

    def gradients_by_reference(self, call: Call, saved: Inputs, dys: Gradients) -> Gradients:
        (weight, *mask), convolution = saved, call.arguments[0]
        first, *others = (dy for dy in dys if dy is not None)
        dy = sum(others, first)
        if convolution.pooling:
            dy = dy.repeat_interleave(2, 2).repeat_interleave(2, 3) / (4 if convolution.pooling.method == "AVE" else 1)
        if mask:
            places = torch.stack([mask[0][:, : dy.shape[1]] & 1 << place for place in range(4)], 2).flatten(1, 2)
            dy = torch.where(F.pixel_shuffle(places, 2)[:, :, : dy.shape[2], : dy.shape[3]] > 0, dy, 0)
        height, width = convolution.unpooled_sides(call.inputs[0].shape[2:])
        dy = F.pad(dy, (0, width - dy.shape[3], 0, height - dy.shape[2]))
        return [F.conv_transpose2d(dy, weight, padding=convolution.window.pad)]


operation = _Convolve()


def convolve(x: Any, filters: Filters, convolution: Convolution, residual: Any = None, twice: bool = False) -> Any:
    """Filters that are frozen are packed only once.

    With `twice`, it gives a pair in one memory, for two consumers. Their gradients are added as they are read.
    """
    return operation.run((x, *filters, residual), (convolution, twice))
