"""3×3 convolution with frozen weights, and the ReLU and pooling after it. Private, and differentiable in its input.

Frozen weights need no saved input. The backward needs only the *gates*: a byte for each window of 2×2 sums, whose
bit `2 i + j` says whether the gradient flows back to place `(i, j)`.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse import backends
from demitasse.backends import layout, pool
from demitasse.backends.filters import Filters, Fused
from demitasse.backends.layout import Spec
from demitasse.ops._define import is_exporting, is_plain, needs_reference, suits_float32_kernels

_EMULATED = {
    dtype
    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float16, "fp16"))
    if not (torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())
}


def _is_emulated(x: Tensor) -> bool:
    """Whether it is of a 16-bit type that the processor has no products for. PyTorch's are then 50 times slower."""
    return x.is_cpu and x.dtype in _EMULATED and not is_exporting()


def widely(convolution: Callable[..., Tensor], x: Tensor, *weights: Tensor) -> Tensor:
    """In float32, where its own type is emulated."""
    if _is_emulated(x):
        return convolution(x.float(), *(weight.float() for weight in weights)).to(x.dtype)
    return convolution(x, *weights)


def pooled(y: Tensor, pooling: str | None, rounds_up: bool = False) -> Tensor:
    return F.max_pool2d(y, 2, ceil_mode=rounds_up) if pooling == "max" else F.avg_pool2d(y, 2) if pooling else y


def reference(x: Tensor, filters: Filters) -> Tensor:
    padding, relu, pooling, rounds_up = filters.fused
    y = F.conv2d(x, filters.weight, filters.bias, padding=padding)
    return pooled(y.relu_() if relu else y, pooling, rounds_up)


def _reference_gradient(dy: Tensor, gates: Tensor, filters: Filters, shape: tuple[int, ...]) -> Tensor:
    """The backward in plain PyTorch, which can be differentiated again."""
    padding, relu, pooling, _ = filters.fused
    if pooling:
        dy = dy.repeat_interleave(2, 2).repeat_interleave(2, 3) / (4 if pooling == "average" else 1)
    if relu or pooling:
        places = torch.stack([gates[:, : dy.shape[1]] & 1 << place for place in range(4)], 2).flatten(1, 2)
        dy = torch.where(F.pixel_shuffle(places, 2)[:, :, : dy.shape[2], : dy.shape[3]] > 0, dy, 0)
    if pooling:
        height, width = Fused(padding).sides(shape)
        dy = F.pad(dy, (0, width - dy.shape[3], 0, height - dy.shape[2]))
    return F.conv_transpose2d(dy, filters.weight, padding=padding)


class _Plan:
    """The kernels, made ready for one shape. It holds no weights."""

    def __init__(self, shape: tuple[int, ...], outputs: int, fused: Fused, recorded: bool, threads: int) -> None:
        kernels = backends.kernels("numba", "convolution")
        x, y = Spec(shape, torch.float32, True), Spec((shape[0], outputs, *fused.sides(shape)), torch.float32, True)
        gated = recorded and bool(fused.relu or fused.pooling)
        gates = kernels.gates(y, fused) if gated else Spec((0, 0, 0, 0), torch.int8, False)
        self.shape, self._forward = shape, kernels.forward(x, y, fused, gated)
        self._backward = [kernels.backward(x, y, fused, twinned) for twinned in (False, True) if recorded]
        self._new_x, self._new_y, self._new_gates = (pool.allocator(spec, None, pool.CPU) for spec in (x, y, gates))

    def forward(self, x: Tensor, filters: Filters) -> tuple[Tensor, Tensor]:
        y, gates = self._new_y(x), self._new_gates(x)
        self._forward(filters, layout.dense(x, True), y, gates)
        return y, gates

    def backward(self, gates: Tensor, parts: list[Tensor], filters: Filters) -> Tensor:
        dx, parts = self._new_x(gates), [layout.dense(dy, True) for dy in parts]
        self._backward[len(parts) - 1](filters, layout.dense(gates, True), parts[0], parts[-1], dx)
        return dx


_plan = functools.lru_cache(512)(_Plan)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, filters: Filters, plan: _Plan) -> tuple[Tensor, Tensor]:
        y, gates = plan.forward(x, filters)
        ctx.save_for_backward(gates)
        ctx.set_materialize_grads(False)
        ctx.filters, ctx.plan = filters, plan
        return y, y.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None, None]:
        (gates,), parts = ctx.saved_tensors, [dy for dy in gradients if dy is not None]
        if not parts:
            return None, None, None
        if any(needs_reference(dy) or not is_plain(dy) for dy in parts):
            return _reference_gradient(sum(parts[1:], parts[0]), gates, ctx.filters, ctx.plan.shape), None, None
        return ctx.plan.backward(gates, parts, ctx.filters), None, None


def _has_kernel(x: Tensor, filters: Filters) -> bool:
    """What does not fit goes to the reference, which has the errors for it."""
    if not (x.ndim == 4 and suits_float32_kernels(x)):
        return False
    weight = filters.weight
    fits = x.shape[1] == weight.shape[1] and min(filters.fused.sides(x.shape)) > 0
    return fits and weight.is_cpu and weight.dtype == torch.float32


def convolve_twice(x: Tensor, filters: Filters) -> tuple[Tensor, Tensor]:
    """The result for two consumers, in the same memory. Their gradients are added as they are read."""
    if _is_emulated(x):
        return (y := convolve(x.float(), filters.widened).to(x.dtype)), y
    if not _has_kernel(x, filters):
        return (y := reference(x, filters)), y
    recorded = x.requires_grad and torch.is_grad_enabled()
    plan = _plan(tuple(x.shape), len(filters.bias), filters.fused, recorded, torch.get_num_threads())
    if recorded:
        return _Recorded.apply(x, filters, plan)
    return (y := plan.forward(x, filters)[0]), y


def convolve(x: Tensor, filters: Filters) -> Tensor:
    return convolve_twice(x, filters)[0]
