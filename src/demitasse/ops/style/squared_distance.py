"""`|x - target|²` for each sample. Its launches are PyTorch's own, on memory from the pool.

Called as usual, PyTorch would take each result fresh from the system, and spend most of its time on page faults.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.backends.plan import Buffer, Plan
from demitasse.ops.operation import Arguments, Inputs, Operation

_RUN = 1 << 12  # Values in one running sum.


def _forward(x: Tensor, target: Tensor, difference: Tensor, y: Tensor) -> None:
    flat = torch.sub(x, target, out=difference).as_strided([len(x), x[0].numel()], [x[0].numel(), 1])
    whole = flat.shape[1] // _RUN * _RUN
    runs = torch.linalg.vector_norm(flat[:, :whole].unflatten(1, (whole // _RUN, _RUN)), dim=2)
    torch.add(runs.square().sum(1), flat[:, whole:].square().sum(1), out=y)


def _backward(x: Tensor, target: Tensor, dy: Tensor, dx: Tensor) -> None:
    torch.sub(x, target, out=dx).mul_(2 * dy.view(-1, *[1] * (x.ndim - 1)))


class _SquaredDistance(Operation):
    name, backends, differentiates = "squared_distance", ("numba", "triton", "opencl"), (0,)

    def reference(self, x: Tensor, target: Tensor) -> Tensor:
        return (x - target).square().flatten(1).sum(1)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return inputs[0].shape == inputs[1].shape and super().has_kernel(inputs, arguments, needs_gradient)

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        x, target = inputs
        y = plan.new(x.spec._replace(shape=x.shape[:1], channels_last=False))
        plan.add(_forward, x, target, plan.new(x.spec), y)
        return [y], ()

    def plan_backward(
        self, plan: Plan, saved: Inputs, dys: Inputs, dxs: Sequence[Buffer], arguments: Arguments
    ) -> None:
        plan.add(_backward, *saved, *dys, *dxs)


operation = _SquaredDistance()


def squared_distance(x: Tensor, target: Tensor) -> Tensor:
    return operation.run((x, target))
