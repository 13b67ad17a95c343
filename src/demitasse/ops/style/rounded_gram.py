"""Gram matrices of `(N, C, H, W)` whose backward multiplies in 16-bit integers, for a backbone that does."""

from collections.abc import Sequence

from torch import Tensor

from demitasse.backends.plan import Buffer, Plan
from demitasse.ops.layers import gram
from demitasse.ops.operation import Arguments, Inputs, Operation


class _RoundedGram(Operation):
    name, differentiates = "gram", (0,)
    reference, outputs, spec = gram.operation.reference, gram.operation.outputs, gram.operation.spec

    def plan_backward(
        self, plan: Plan, saved: Inputs, dys: Inputs, dxs: Sequence[Buffer], arguments: Arguments
    ) -> None:
        self.kernels(plan).backward(plan, *saved, *dys, *dxs, *arguments, in_int16=True)


operation = _RoundedGram()


def rounded_gram(x: Tensor, alpha: float) -> Tensor:
    return operation.run((x,), (2, alpha, alpha))
