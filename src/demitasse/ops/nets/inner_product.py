"""`activation(x Wᵀ + bias)`, with each sample of `x` flattened."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.descriptions import Activation, Filters
from demitasse.backends.spec import Spec
from demitasse.ops.nets.convolution import activated
from demitasse.ops.operation import Arguments, Inputs, Operation


class _InnerProduct(Operation):
    name = "inner_product"

    def reference(self, x: Tensor, weight: Tensor, bias: Tensor, slopes: Any, activation: Activation) -> Tensor:
        return activated(F.linear(x.flatten(1), weight, bias), activation, slopes)

    def outputs(self, x: Any, weight: Any, *_: Any) -> Sequence[Spec]:
        return [Spec((x.shape[0], weight.shape[0]), x.dtype, False)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        x, weight, bias, slopes = inputs
        fits = weight.shape == (*bias.shape, math.prod(x.shape[1:])) and (slopes is None or slopes.shape == bias.shape)
        return fits and len(x.shape) > 1 and super().has_kernel(inputs, arguments, needs_gradient)


operation = _InnerProduct()


def inner_product(x: Any, filters: Filters, activation: Activation) -> Any:
    """The kernel reads the weight and the bias where they are, so they may change between calls."""
    return operation.run((x, *filters), (activation,))
