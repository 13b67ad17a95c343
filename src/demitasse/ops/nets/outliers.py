"""Finds the inputs on which a fused convolution would differ from Caffe's by more than rounding.

Winograd's transforms, and the weights of 0 that fill up narrow groups and transposed kernels, mix values whose windows
do not meet. The mixture cancels, unless one value is not finite or dwarfs the others, as a no-data value does.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation

_RATIO = 256.0  # No picture of bytes reaches it, and below it the error stays near 1e-4 of a typical result.


class _Outliers(Operation):
    """1 for a sample that is not finite, or whose largest magnitude is over `ratio` times its typical one; else 0.

    That is the squared mean root of the magnitudes above 0 and below half the largest. So it does not matter how many
    of the values are no-data, and neither a border of tiny values nor a few large ones move it far.
    """

    name = "outliers"

    def reference(self, x: Tensor, ratio: float) -> Tensor:
        sizes = x.flatten(1).abs()
        largest = sizes.amax(1, keepdim=True)
        typical = torch.where((sizes > 0) & (sizes < largest / 2), sizes.sqrt(), torch.nan).nanmean(1).square()
        return (~largest[:, 0].isfinite() | (largest[:, 0] > ratio * typical)).to(x.dtype)

    def outputs(self, x: Any, ratio: float) -> Sequence[Spec]:
        return [Spec(x.shape[:1], x.dtype, False)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return len(inputs[0].shape) > 1 and super().has_kernel(inputs, arguments, needs_gradient)


operation = _Outliers()


def has_outlier(x: Tensor) -> bool:
    return any(operation.run((x.detach() if x.requires_grad else x,), (_RATIO,)).tolist())
