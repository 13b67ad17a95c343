"""Gram matrices."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.torch_private import is_exporting
from demitasse.backends.spec import Spec, is_channels_last, working_type
from demitasse.ops import arguments as check
from demitasse.ops.arguments import Data
from demitasse.ops.operation import Arguments
from demitasse.ops.operators import PublicOperation

Normalization = Literal["positions", "all"]
Gradient = Literal["exact", "unscaled", "inverse"]
_NORMALIZATIONS, _GRADIENTS = (None, *get_args(Normalization)), get_args(Gradient)


def _products(rows: Tensor) -> Tensor:
    n, k = rows.shape[-2:]
    if is_exporting() or k <= (block := max(n, 256)):  # Blocks would fix an export's sizes.
        return rows @ rows.mT
    # Block by block, as a library may add up all the terms of a product in one running sum.
    zeros = rows.new_zeros(*rows.shape[:-1], -k % block)  # On MPS, `F.pad` of long rows gives wrong values.
    blocks = torch.cat([rows, zeros], -1).unflatten(-1, (-(-k // block), block)).transpose(-2, -3)
    return (blocks @ blocks.mT).sum(-3)


class _Gram(PublicOperation):
    name, schema = "gram", "int axis, float scale, float gradient_scale"

    def reference(self, x: Tensor, axis: int, scale: float, gradient_scale: float) -> Tensor:
        with contextlib.nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False):
            products = _products(x.flatten(axis))
        g = products * 0.5 + products.mT * 0.5  # A library's product can round its two halves differently.
        if gradient_scale == scale:
            return g * scale
        return torch.where(g.isfinite(), g.detach() * scale + (g - g.detach()) * gradient_scale, g * gradient_scale)

    def outputs(self, x: Any, axis: int, *_: Any) -> Sequence[Spec]:
        return [Spec((*x.shape[:axis], x.shape[axis - 1]), working_type(x.dtype), False)]

    def spec(self, x: Tensor, arguments: Arguments) -> Spec:
        return Spec(tuple(x.shape), x.dtype, arguments[0] <= 2 and is_channels_last(x))


operation = _Gram()


def lower(axis: int, alpha: float, beta: float, normalize: str | None, gradient: str) -> tuple[int, float]:
    """Check the arguments of `gram`, and give the axis and `alpha * beta`."""
    check.one_of("normalize", normalize, _NORMALIZATIONS)
    check.one_of("gradient", gradient, _GRADIENTS)
    scale = check.positive("alpha", alpha) * check.positive("beta", beta)
    return check.integer("axis", axis), check.positive("alpha * beta", scale)


def gram(
    x: Data,
    axis: int = 2,
    alpha: float = 1.0,
    beta: float = 1.0,
    normalize: Normalization | None = None,
    gradient: Gradient = "exact",
) -> Data:
    """`G = c X Xᵀ`, where `X` is `x` viewed as `(M, N, K)`; exactly symmetric, and of shape `shape[:axis] + (N,)`.

    `N = shape[axis-1]`, and `K` is the product of the axes from `axis` on. `c = alpha * beta`, over `K` with
    `normalize="positions"` or over `N K` with `"all"`. The gradient is `s (dG + dGᵀ) X`, with `s = c`
    (`gradient="exact"`), or as in MyCaffe with `s = 1` (`"unscaled"`) or `s = 1 / c` (`"inverse"`).

    One `(C, H, W)` picture would be read as `C` matrices of `H` rows: pass it as `x[None]`, or with `axis=1`.

    >>> dt.gram(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[ 5., 11.],
             [11., 25.]]])
    """
    data = check.tensor("x", x, 2)
    given, scale = lower(axis, alpha, beta, normalize, gradient)
    axis = given + data.ndim if given < 0 else given
    if not 1 <= axis < data.ndim:
        raise InputError(f"axis must name an axis after the first of shape {tuple(data.shape)}, got {given}")
    if normalize is not None:
        scale /= max(math.prod(data.shape[axis - (normalize == "all") :]), 1)
    gradient_scale = scale if gradient == "exact" else 1.0 if gradient == "unscaled" else 1 / scale
    return check.like(x, operation.run((data,), (axis, scale, gradient_scale)))
