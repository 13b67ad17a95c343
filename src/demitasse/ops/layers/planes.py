"""What the operations on the planes of `(N, C, ...)` share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operators import PublicOperation


class PlaneOperation(PublicOperation):
    """Its result is like its first input, but of the type that its last argument names."""

    def outputs(self, x: Any, *arguments: Any) -> Sequence[Spec]:
        return [Spec(x.shape, arguments[-1], x.channels_last)]


def column(numbers: Sequence[float], x: Tensor) -> Tensor:
    """One number for each channel, to broadcast over planes like `x`."""
    if x.is_cpu:
        return torch.tensor(numbers, dtype=x.dtype, device=x.device).unsqueeze(1)
    return torch.stack([x.new_full((1,), number) for number in numbers])  # A copy from the host would wait.


def flat(x: Tensor) -> Tensor:
    """`x` as `(N, C, positions)`."""
    return x.unsqueeze(-1).flatten(2)


def on_planes(x: Tensor, ignored: Sequence[int], formula: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a formula to `flat(x)`. The `ignored` channels pass through."""
    if not x.numel():
        return x.clone()
    planes = flat(x)
    if not ignored:
        return formula(planes).reshape(x.shape)
    passes = column([float(c in ignored) for c in range(x.shape[1])], x) == 1
    # The formula never sees an ignored value, whose gradient it could turn into NaN.
    return torch.where(passes, planes, formula(torch.where(passes, 1, planes))).reshape(x.shape)
