"""Caffe's maximum and average pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse._support.torch_private import is_exporting
from demitasse.backends.descriptions import Pooling
from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation


def _has_pytorchs_windows(pooling: Pooling) -> bool:
    """Whether PyTorch's own are the same, for any input."""
    _, kernel, stride, pad, rounds_up = pooling
    keeps_empty = rounds_up and not any(pad) and (stride[0] > kernel[0] or stride[1] > kernel[1])
    return not keeps_empty and 2 * pad[0] <= kernel[0] and 2 * pad[1] <= kernel[1]


def poolable(x: Tensor) -> Tensor:
    """On MPS, the backward of pooling a channels-last tensor aborts, or gives wrong values."""
    return x.contiguous() if x.is_mps else x


def padded(x: Tensor, pooling: Pooling, value: float) -> Tensor:
    """As far as its windows reach."""
    axes = zip(x.shape[2:], pooling.sides(x.shape[2:]), pooling.kernel, pooling.stride, pooling.pad, strict=True)
    rows, columns = ((pad, max((n - 1) * s + k - pad - size, 0)) for size, n, k, s, pad in axes)
    return F.pad(poolable(x), (*columns, *rows), value=value)


def window_sums(x: Tensor, pooling: Pooling) -> Tensor:
    return F.avg_pool2d(padded(x, pooling, 0), pooling.kernel, pooling.stride) * math.prod(pooling.kernel)


def _average(x: Tensor, pooling: Pooling) -> Tensor:
    # Other runtimes count a window's overhang in other ways, so an export spells the divisor out.
    _, kernel, stride, pad, rounds_up = pooling
    overhangs = rounds_up and max(stride) > 1
    if _has_pytorchs_windows(pooling) and not (overhangs and is_exporting()):
        return F.avg_pool2d(poolable(x), kernel, stride, pad, ceil_mode=overhangs)
    rows, columns = (
        (size + 2 * p - torch.arange(n, device=x.device) * s).clamp(max=k).to(x.dtype)
        for size, n, k, s, p in zip(x.shape[2:], pooling.sides(x.shape[2:]), kernel, stride, pad, strict=True)
    )
    return window_sums(x, pooling) / (rows[:, None] * columns)


def reference(x: Tensor, pooling: Pooling) -> Tensor:
    if pooling.method == "AVE":
        return _average(x, pooling)
    if _has_pytorchs_windows(pooling):
        return F.max_pool2d(poolable(x), pooling.kernel, pooling.stride, pooling.pad, ceil_mode=pooling.rounds_up)
    return F.max_pool2d(padded(x, pooling, torch.finfo(x.dtype).min), pooling.kernel, pooling.stride)


class _Pool(Operation):
    name = "pooling"

    def reference(self, x: Tensor, pooling: Pooling) -> Tensor:
        return reference(x, pooling)

    def outputs(self, x: Any, pooling: Pooling) -> Sequence[Spec]:
        return [Spec((*x.shape[:2], *pooling.sides(x.shape[2:])), x.dtype, True)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        fits = len(inputs[0].shape) == 4 and min(arguments[0].sides(inputs[0].shape[2:])) > 0
        return fits and super().has_kernel(inputs, arguments, needs_gradient)


operation = _Pool()


def pool(x: Any, pooling: Pooling) -> Any:
    return operation.run((x,), (pooling,))
