"""Weighted boxes of large features. Like `squared_distance`, it runs PyTorch's own kernels on memory from the pool."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation

Box = tuple[slice, ...]  # Indexes `(N, C, H, W)`, and takes all samples and channels.
Edges = tuple[int, int, int, int]  # A box's top, bottom, left and right, which can be hashed.


def _inside(x: Tensor, edges: Edges) -> Tensor:
    return x[:, :, edges[0] : edges[1], edges[2] : edges[3]]


def _weighted_copy(out: Tensor, x: Tensor, weights: Tensor | None = None) -> None:
    out.copy_(x) if weights is None else torch.mul(x, weights, out=out)


def _cut(edges: Edges, spec: Spec, x: Tensor, memory: Tensor, *weights: Tensor) -> None:
    _weighted_copy(memory.as_strided(spec.shape, spec.strides), _inside(x, edges), *weights)


def _paste(edges: Edges, dx: Tensor, dy: Tensor, *weights: Tensor) -> None:
    """With zeros around it."""
    _weighted_copy(_inside(dx, edges), dy, *weights)
    top, bottom, left, right = edges
    dx[:, :, :top] = dx[:, :, bottom:] = dx[..., :left] = dx[..., right:] = 0


def _add(edges: Edges, dx: Tensor, dy: Tensor, *weights: Tensor) -> None:
    _inside(dx, edges).addcmul_(dy, *weights) if weights else _inside(dx, edges).add_(dy)


class _Boxes(Operation):
    """Its inputs are `x` and each box's weights, if it has any. Its arguments are the boxes' edges."""

    name, backends, differentiates = "boxes", ("numba", "triton", "opencl"), (0,)
    saves = slice(1, None)  # Without `x`, which is freed once its boxes are cut.

    def reference(self, x: Tensor, *rest: Any) -> Any:
        count = len(rest) // 2
        pairs = zip(rest[:count], rest[count:], strict=True)
        parts = [_inside(x, edges) if weights is None else _inside(x, edges) * weights for weights, edges in pairs]
        return parts[0] if count == 1 else tuple(parts)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return True

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        x, outputs = inputs[0], []
        for weights, edges in zip(inputs[1:], arguments, strict=True):
            spec = x.spec._replace(shape=(*x.shape[:2], edges[1] - edges[0], edges[3] - edges[2]))
            # The only box gets memory as large as `x`, so that the gradient of `x` can take it over.
            memory = plan.new(x.spec if len(arguments) == 1 else spec)
            plan.add(functools.partial(_cut, edges, spec), x, memory, *filter(None, [weights]))
            outputs.append(memory.viewed(spec.shape, spec.channels_last))
        return outputs, ()

    def plan_backward(
        self, plan: Plan, saved: Inputs, dys: Inputs, dxs: Sequence[Buffer], arguments: Arguments
    ) -> None:
        used = [(edges, dy, weights) for edges, dy, weights in zip(arguments, dys, saved, strict=True) if dy]
        for n, (edges, dy, weights) in enumerate(used):
            plan.add(functools.partial(_add if n else _paste, edges), dxs[0], dy, *filter(None, [weights]))


operation = _Boxes()


def boxes(x: Tensor, *wanted: tuple[Box, Tensor | None]) -> tuple[Tensor, ...]:
    """`x[box] * weights` for each pair. The weights are constants, or None for 1."""
    spans = [(range(x.shape[2])[box[2]], range(x.shape[3])[box[3]]) for box, _ in wanted]
    edges = tuple((r.start, r.start + len(r), c.start, c.start + len(c)) for r, c in spans)
    if edges == ((0, x.shape[2], 0, x.shape[3]),) and wanted[0][1] is None:
        return (x,)
    found = operation.run((x, *(weights for _, weights in wanted)), edges)
    return found if isinstance(found, tuple) else (found,)
