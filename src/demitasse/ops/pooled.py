"""Arithmetic on large features, in memory from the pool. Private, and differentiable once.

PyTorch's own would take each result and each gradient fresh from the system, and spend most of its time on page faults.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from demitasse.backends import layout, pool
from demitasse.backends.layout import Spec

_RUN = 1 << 12  # Values in one running sum.


def _allocator(x: Tensor, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    return pool.allocator(Spec(tuple(x.shape), dtype, layout.is_interleaved(x)), None, x.device)


class _SquaredDistance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor) -> Tensor:
        ctx.allocate = _allocator(x, target.dtype)
        difference = torch.sub(x, target, out=ctx.allocate(x))
        ctx.save_for_backward(difference)
        flat = difference.as_strided([x.numel()], [1])
        whole = len(flat) // _RUN * _RUN
        return torch.linalg.vector_norm(flat[:whole].view(-1, _RUN), dim=1).square().sum() + flat[whole:].square().sum()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (difference,) = ctx.saved_tensors
        return torch.mul(difference, 2 * dy, out=ctx.allocate(dy)), None


def squared_distance(x: Tensor, target: Tensor) -> Tensor:
    """`|x - target|²`, in the type of the target, which is a constant."""
    return _SquaredDistance.apply(x, target)


def _part_like(x: Tensor, part: Tensor, is_alone: bool) -> Tensor:
    """Memory for a part. If it is the only one, it is as large as `x`, so that the gradient of `x` can take it over."""
    strides = Spec(tuple(part.shape), x.dtype, layout.is_interleaved(x)).strides
    return _allocator(x if is_alone else part, x.dtype)(x).as_strided(part.shape, strides)


class _Parts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *parts: tuple[tuple[slice, ...], Tensor | None]) -> tuple[Tensor, ...]:
        ctx.allocate, ctx.parts = _allocator(x, x.dtype), parts
        copies = [(_part_like(x, x[box], len(parts) == 1), x[box], weights) for box, weights in parts]
        return tuple(out.copy_(part) if w is None else torch.mul(part, w, out=out) for out, part, w in copies)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        dx, ((box, weights), *others) = ctx.allocate(gradients[0]), ctx.parts
        dx[box].copy_(gradients[0]) if weights is None else torch.mul(gradients[0], weights, out=dx[box])
        for axis in (2, 3):
            start, end, _ = box[axis].indices(dx.shape[axis])
            dx.movedim(axis, 0)[:start] = dx.movedim(axis, 0)[end:] = 0
        for dy, (box, weights) in zip(gradients[1:], others, strict=True):
            dx[box].add_(dy) if weights is None else dx[box].addcmul_(dy, weights)
        return dx, *[None] * len(gradients)


def parts(x: Tensor, *boxes: tuple[tuple[slice, ...], Tensor | None]) -> tuple[Tensor, ...]:
    """`x[box] * weights` for each pair. The weights are constants, or None for 1."""
    if len(boxes) == 1 and boxes[0][1] is None and x[boxes[0][0]].shape == x.shape:
        return (x,)
    return _Parts.apply(x, *boxes)
