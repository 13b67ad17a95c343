"""Total variation loss."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.spec import Spec, is_channels_last, working_type
from demitasse.ops import arguments as check
from demitasse.ops.arguments import Data
from demitasse.ops.operation import Arguments
from demitasse.ops.operators import PublicOperation

Reduction = Literal["sum", "mean", "none"]
_REDUCTIONS = get_args(Reduction)


def _power(t: Tensor, p: float) -> Tensor:
    """`t ** p`, with the gradient 0 at 0."""
    flat = t == 0
    return torch.where(flat, 0, torch.where(flat, 1, t) ** p)


class _TVLoss(PublicOperation):
    name, schema = "tv_loss", "float beta, bool isotropic, str reduction"

    def reference(self, x: Tensor, beta: float, isotropic: bool, reduction: str) -> Tensor:
        dx, dy = x[..., :-1] - x[..., 1:], x[..., :-1, :] - x[..., 1:, :]
        if isotropic:
            dx, dy = dx[..., :-1, :], dy[..., :-1]
            terms = [dx * dx + dy * dy if beta == 2 else _power(dx * dx + dy * dy, beta / 2)]
        else:
            terms = [d * d if beta == 2 else _power(d.abs(), beta) for d in (dx, dy)]
        if reduction == "none":
            # Where the first axis is the rows, the last row has no differences downwards.
            sums = [F.pad(term.flatten(1).sum(1), [0, x.shape[0] - term.shape[0]]) for term in terms]
        else:
            sums = [term.sum() for term in terms]
        total = sums[0] if isotropic else sums[0] + sums[1]
        return total / max(x.numel(), 1) if reduction == "mean" else total

    def outputs(self, x: Any, beta: float, isotropic: bool, reduction: str) -> Sequence[Spec]:
        return [Spec(x.shape[:1] if reduction == "none" else (), working_type(x.dtype), False)]

    def spec(self, x: Tensor, arguments: Arguments) -> Spec:
        return Spec(tuple(x.shape), x.dtype, x.ndim > 3 and is_channels_last(x))


operation = _TVLoss()


def lower(beta: float, reduction: str, isotropic: bool) -> tuple[float, bool, str]:
    """Check the arguments of `tv_loss`, and give those of the operation."""
    check.one_of("reduction", reduction, _REDUCTIONS)
    return check.positive("beta", beta), check.flag("isotropic", isotropic), reduction


def tv_loss(x: Data, beta: float = 2.0, reduction: Reduction = "sum", isotropic: bool = True) -> Data:
    """Total variation of `x`, which is `(..., H, W)`.

    With `dx = x[i,j] - x[i,j+1]` and `dy = x[i,j] - x[i+1,j]`, it is the sum of `(dx² + dy²) ** (beta / 2)` over
    `i < H-1` and `j < W-1`; or, with `isotropic=False`, of `|dx| ** beta` and `|dy| ** beta` over all neighbours.
    `reduction="mean"` divides by `x.numel()`, and `"none"` gives a sum for each entry of the first axis.

    >>> dt.tv_loss(torch.tensor([[0.0, 3.0], [4.0, 9.0]]), beta=1)
    tensor(5.)
    """
    return check.like(x, operation.run((check.tensor("x", x, 2),), lower(beta, reduction, isotropic)))
