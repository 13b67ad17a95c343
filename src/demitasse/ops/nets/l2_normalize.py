"""SSD's normalisation: `x / sqrt(Σ x² + eps) * gains`, summed over the channels, or over each whole sample."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation


def reference(x: Tensor, gains: Tensor, eps: float, across_spatial: bool) -> Tensor:
    total = x.square().sum(list(range(1, x.ndim)) if across_spatial else [1], keepdim=True)
    return x * (total + eps).rsqrt() * gains.view(-1, *[1] * (x.ndim - 2))


class _L2Normalize(Operation):
    name = "l2_normalize"

    def reference(self, x: Tensor, gains: Tensor, eps: float, across_spatial: bool) -> Tensor:
        return reference(x, gains, eps, across_spatial)

    def outputs(self, x: Any, *_: Any) -> Sequence[Spec]:
        return [Spec(x.shape, x.dtype, len(x.shape) > 2)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        (x, gains), (_, across_spatial) = inputs, arguments
        fits = len(x.shape) > 1 and gains.shape == x.shape[1:2] and not across_spatial
        return fits and super().has_kernel(inputs, arguments, needs_gradient)


operation = _L2Normalize()


def l2_normalize(x: Any, gains: Tensor, eps: float, across_spatial: bool = False) -> Any:
    return operation.run((x, gains), (eps, across_spatial))
