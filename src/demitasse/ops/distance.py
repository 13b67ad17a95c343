"""The squared distance to a constant. Private."""

from typing import Any

import torch
from torch import Tensor

from demitasse.backends import layout, pool
from demitasse.backends.layout import Spec

_RUN = 1 << 12  # Values in one running sum.


class _Recorded(torch.autograd.Function):
    """`F.mse_loss` would take three tensors of this size from the system, where this takes them from the pool."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor) -> Tensor:
        spec = Spec(tuple(x.shape), target.dtype, layout.is_interleaved(x))
        ctx.allocate = pool.allocator(spec, None, x.device)
        difference = torch.sub(x, target, out=ctx.allocate(x))
        ctx.save_for_backward(difference)
        flat = (difference.movedim(1, -1) if spec.interleaved else difference).view(-1)
        whole = len(flat) // _RUN * _RUN
        return torch.linalg.vector_norm(flat[:whole].view(-1, _RUN), dim=1).square().sum() + flat[whole:].square().sum()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (difference,) = ctx.saved_tensors
        return torch.mul(difference, 2 * dy, out=ctx.allocate(dy)), None


def squared_distance(x: Tensor, target: Tensor) -> Tensor:
    """`|x - target|²`, in the target's type. It can be differentiated once."""
    return _Recorded.apply(x, target)
