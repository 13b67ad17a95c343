"""Local response normalisation."""

from typing import Literal, get_args

import torch.nn.functional as F
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.torch_private import is_exporting
from demitasse.ops import arguments as check
from demitasse.ops.arguments import Data
from demitasse.ops.operators import PublicOperation

Region = Literal["across_channels", "within_channel"]
_REGIONS = get_args(Region)


def _window_sum(v: Tensor, axis: int, before: int, after: int) -> Tensor:
    length = v.shape[axis]
    if not is_exporting():  # An export may meet longer axes.
        before, after = min(before, length), min(after, length)
    padded = F.pad(v, [0, 0] * (v.ndim - 1 - axis) + [before, after])
    # Summed afresh: a running sum cancels after a large value.
    total = padded.narrow(axis, 0, length)
    for j in range(1, before + after + 1):
        total = total + padded.narrow(axis, j, length)
    return total


class _LRN(PublicOperation):
    name, schema = "lrn", "int before, int after, float a, float beta, float k, bool within"

    def reference(self, x: Tensor, before: int, after: int, a: float, beta: float, k: float, within: bool) -> Tensor:
        total = x * x
        for axis in (2, 3) if within else (1,):
            total = _window_sum(total, axis, before, after)
        return x * (k + a * total) ** -beta


operation = _LRN()


def _size(size: int) -> int:
    if not 1 <= check.integer("size", size) < 2**31:
        raise InputError(f"size must be at least 1 and below 2**31, got {size}")
    return int(size)


def lower(size: int, alpha: float, beta: float, k: float, region: str) -> tuple[int, int, float, float, float, bool]:
    """Check the arguments of `lrn`, and give those of the operation."""
    size, alpha = _size(size), check.number("alpha", alpha)
    if alpha < 0:
        raise InputError(f"alpha must not be negative, got {alpha}")
    check.one_of("region", region, _REGIONS)
    within = region == "within_channel"
    a = alpha / (size * size if within else size)
    return (size - 1) // 2, size // 2, a, check.number("beta", beta), check.positive("k", k), within


def lrn(
    x: Data, size: int = 5, alpha: float = 1.0, beta: float = 0.75, k: float = 1.0, region: Region = "across_channels"
) -> Data:
    """Local response normalisation: `x * (k + alpha / m * S) ** -beta`.

    `S` sums `x²` over a window, with zeros past the edges. With `region="across_channels"`, `x` is `(N, C, ...)`,
    `m = size`, and the window of channel `c` is `[c - (size-1)//2, c + size//2]`. With `"within_channel"`, `x` is
    `(N, C, H, W)`, that window applies to both `H` and `W`, and `m = size²`.

    >>> dt.lrn(torch.tensor([[3.0, 4.0]]), size=3, alpha=3.0, beta=0.5, k=75.0)
    tensor([[0.3000, 0.4000]])
    """
    data, arguments = check.tensor("x", x, 2), lower(size, alpha, beta, k, region)
    if arguments[-1] and data.ndim != 4:
        raise InputError(f"x must have 4 axes for region='within_channel', got shape {tuple(data.shape)}")
    return check.like(x, operation.run((data,), arguments))


def local_response_norm(x: Data, size: int, alpha: float, beta: float, k: float) -> Data:
    """PyTorch's LRN: an even window is the mirror image of Caffe's, and `alpha` and `k` may have any sign."""
    data, size = check.tensor("input", x, 3), _size(size)
    a, beta, k = check.number("alpha", alpha) / size, check.number("beta", beta), check.number("k", k)
    return check.like(x, operation.run((data,), (size // 2, (size - 1) // 2, a, beta, k, False)))
