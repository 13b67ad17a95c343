"""Softmax. The kernel takes axis 1 or the last."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation


def reference(x: Tensor, axis: int) -> Tensor:
    is_last = axis in (-1, x.ndim - 1)
    if is_last and x.is_cpu and x.ndim > 2 and not torch.compiler.is_compiling() and x.shape[-1] < 8:
        return x.mT.softmax(-2).mT  # PyTorch's vectors go along the last axis.
    return x.softmax(axis)


def has_kernel(axes: int, axis: int) -> bool:
    return axes > 1 and axis % axes in (1, axes - 1)


class _Softmax(Operation):
    name = "softmax"

    def reference(self, x: Tensor, axis: int) -> Tensor:
        return reference(x, axis)

    def outputs(self, x: Any, axis: int) -> Sequence[Spec]:
        return [Spec(x.shape, x.dtype, axis % len(x.shape) < len(x.shape) - 1)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return has_kernel(len(inputs[0].shape), *arguments) and super().has_kernel(inputs, arguments, needs_gradient)


operation = _Softmax()


def softmax(x: Any, axis: int) -> Any:
    return operation.run((x,), (axis,))
