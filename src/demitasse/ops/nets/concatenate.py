"""Concatenation along axis 1, where each part can first go through a convolution of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.backends.descriptions import Convolution, Filters
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec
from demitasse.ops.nets.convolution import convolve, result_shape
from demitasse.ops.operation import Arguments, Inputs, Operation

Part = tuple[Any, Filters, Convolution | None]
NO_FILTERS = Filters(None, None)
_EACH = 1 + len(Filters._fields)  # Inputs for each part.


def _parts(inputs: Inputs, convolutions: Sequence[Convolution | None]) -> list[Part]:
    return [
        (inputs[n * _EACH], Filters(*inputs[n * _EACH + 1 : (n + 1) * _EACH]), convolution)
        for n, convolution in enumerate(convolutions)
    ]


def _shapes(parts: Sequence[Part]) -> list[Any]:
    return [result_shape(x, filters, convolution) if convolution else x.shape for x, filters, convolution in parts]


class _Concatenate(Operation):
    name = "concatenate"

    def reference(self, *given: Any) -> Tensor:
        # Through the operation, as a convolution may have a backward kernel.
        parts = _parts(given[:-1], given[-1])
        return torch.cat([convolve(x, filters, own) if own else x for x, filters, own in parts], 1)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        if any(own and (own.transposed or own.pooling) for own in arguments[0]):
            return False
        shapes = _shapes(_parts(inputs, arguments[0]))
        if not all(shape and len(shape) > 1 for shape in shapes) or len({(s[0], *s[2:]) for s in shapes}) > 1:
            return False
        return super().has_kernel(inputs, arguments, needs_gradient)

    def plan_forward(
        self, plan: Plan, inputs: Inputs, arguments: Arguments, records: bool
    ) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        parts = _parts(inputs, arguments[0])
        x, _, first = parts[0]
        channels = sum(filters.bias.shape[0] if own else x.shape[1] for x, filters, own in parts)
        shape = x.shape[0], channels, *(first.sides(x.shape[2:]) if first else x.shape[2:])
        y = plan.new(Spec(shape, x.dtype, len(shape) == 4 and any(own or x.channels_last for x, _, own in parts)))
        self.kernels(plan).forward(plan, parts, y)
        return [y], ()


operation = _Concatenate()


def concatenate(parts: Sequence[Part]) -> Any:
    inputs = [tensor for x, filters, _ in parts for tensor in (x, *filters)]
    return operation.run(inputs, (tuple([convolution for _, _, convolution in parts]),))
