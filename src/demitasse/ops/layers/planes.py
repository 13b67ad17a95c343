"""The operations on planes that MVN and DataNormalizer are made of.

Each takes `(N, C, ...)`, passes the `ignored` channels through, and gives a result of type `dtype`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operators import PublicOperation


def _column(numbers: Sequence[float], x: Tensor) -> Tensor:
    if x.is_cpu:
        return torch.tensor(numbers, dtype=x.dtype, device=x.device).unsqueeze(1)
    return torch.stack([x.new_full((1,), number) for number in numbers])  # A copy from the host would wait.


def _on_planes(x: Tensor, ignored: Sequence[int], formula: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a formula to `x` as `(N, C, positions)`."""
    if not x.numel():
        return x.clone()
    planes = x.unsqueeze(-1).flatten(2)
    if not ignored:
        return formula(planes).reshape(x.shape)
    passes = _column([float(c in ignored) for c in range(x.shape[1])], x) == 1
    # The formula never sees an ignored value, whose gradient it could turn into NaN.
    return torch.where(passes, planes, formula(torch.where(passes, 1, planes))).reshape(x.shape)


def _centered(v: Tensor) -> Tensor:
    # Measured from the first value, a constant plane is exactly 0 and a large mean costs no accuracy.
    first = v[..., :1].detach()
    d = v - torch.where(first.isfinite(), first, 0)
    # Once more from the mean, as the first value may be far from all the others.
    mean = d.mean(-1, keepdim=True).detach()
    d = v - torch.where((first + mean).isfinite(), first + mean, 0)
    return d - d.mean(-1, keepdim=True)


def _spread(centered: Tensor, eps: float) -> Tensor:
    variance = (centered * centered).mean(-1, keepdim=True)
    flat = variance == 0
    return torch.where(flat, eps or 1.0, torch.where(flat, 1, variance).sqrt() + eps)


def _to_unit_range(v: Tensor) -> Tensor:
    low = v.amin(-1, keepdim=True)
    span = v.amax(-1, keepdim=True) - low
    return torch.where(span == 0, 0, (v - low) / torch.where(span == 0, 1, span))


def _rescale(
    x: Tensor, log: bool, center: bool, spread: str, eps: float, across: bool,
    origin: Sequence[float], gain: Sequence[float], bias: Sequence[float], ignored: Sequence[int], dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """`(v - origin) / spread * gain + bias`, where `v` is `x` or its logarithm.

    `origin`, `gain` and `bias` hold one number, or one for each channel. With `center` the origin is the plane's mean.
    The spread is 1 (`"none"`); the deviation plus `eps`, or 1 if that is 0 (`"stdev"`); or the distance between the
    extremes, with the lower as the origin (`"range"`). With `across`, a sample is one plane.
    """

    def column(numbers: Sequence[float]) -> Tensor | float:
        return numbers[0] if len(numbers) == 1 else _column(numbers, x)

    def formula(v: Tensor) -> Tensor:
        v = v.flatten(1).unsqueeze(1) if across else v
        v = v.log() if log else v
        y = _to_unit_range(v) if spread == "range" else _centered(v) if center else v - column(origin)
        if spread == "stdev":
            y = y / _spread(y if center else _centered(v), eps)
        return y if (*gain, *bias) == (1, 0) else y * column(gain) + column(bias)

    return _on_planes(x, ignored, formula)


def _running_sum(x: Tensor, ignored: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _on_planes(x, ignored, lambda v: v.cumsum(-1))


def _returns(x: Tensor, ignored: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _on_planes(x, ignored, lambda v: torch.cat([torch.zeros_like(v[..., :1]), v[..., 1:] / v[..., :-1] - 1], -1))


class _OnPlanes(PublicOperation):
    def __init__(self, name: str, schema: str, formula: Callable[..., Tensor]) -> None:
        self.name, self.schema, self._formula = name, f"{schema}int[] ignored, ScalarType dtype", formula
        super().__init__()

    def reference(self, x: Tensor, *arguments: Any) -> Tensor:
        return self._formula(x, *arguments)

    def outputs(self, x: Any, *arguments: Any) -> Sequence[Spec]:
        return [Spec(x.shape, arguments[-1], x.channels_last)]


rescale = _OnPlanes(
    "rescale",
    "bool log, bool center, str spread, float eps, bool across, float[] origin, float[] gain, float[] bias, ",
    _rescale,
)
running_sum = _OnPlanes("running_sum", "", _running_sum)
returns = _OnPlanes("returns", "", _returns)
