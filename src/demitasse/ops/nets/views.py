"""Operations that move nothing, once their input has the right layout."""

import math
from collections.abc import Sequence

from torch import Tensor

from demitasse import backends
from demitasse.backends.plan import Buffer, Plan
from demitasse.ops.operation import Arguments, Inputs, Operation


class _Reshape(Operation):
    name = "reshape"

    def reference(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x.reshape(shape)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        fits = math.prod(arguments[0]) == math.prod(inputs[0].shape)
        return fits and super().has_kernel(inputs, arguments, needs_gradient)

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        return [backends.kernels("numba").arrangement.contiguous(plan, inputs[0]).viewed(arguments[0], False)], ()


class _MoveChannelsLast(Operation):
    """From `(N, C, H, W)` to `(N, H, W, C)`, as a detector's heads do."""

    name = "move_channels_last"

    def reference(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return len(inputs[0].shape) == 4 and super().has_kernel(inputs, arguments, needs_gradient)

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        x = backends.kernels("numba").arrangement.channels_last(plan, inputs[0])
        return [x.viewed((x.shape[0], *x.shape[2:], x.shape[1]), False)], ()


reshape, move_channels_last = _Reshape(), _MoveChannelsLast()
