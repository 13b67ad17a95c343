"""The operation that MVN and most of DataNormalizer's steps are: see `Rescale`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse import backends
from demitasse.backends.descriptions import Affine, Rescale
from demitasse.backends.plan import Buffer, Plan
from demitasse.ops.layers.planes import PlaneOperation, column, on_planes
from demitasse.ops.operation import Arguments, Inputs


def _masked(v: Tensor, present: Tensor | None, other: float) -> Tensor:
    return v if present is None else torch.where(present, v, other)


def _mean(v: Tensor, present: Tensor | None) -> Tensor:
    if present is None:
        return v.mean(-1, keepdim=True)
    return torch.where(present, v, 0).sum(-1, keepdim=True) / present.sum(-1, keepdim=True).clamp(min=1)


def extremes(v: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
    """Along the last axis, of the values that are `present`, or of all."""
    return _masked(v, present, math.inf).amin(-1, keepdim=True), _masked(v, present, -math.inf).amax(-1, keepdim=True)


def centered(v: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
    """`v` less its mean along the last axis, and that mean."""
    # Measured from one of the values, a constant plane is exactly 0 and a large mean costs no accuracy.
    one = (v[..., :1] if present is None else extremes(v, present)[0]).detach()
    # Once more from the mean, as that value may be far from all the others.
    shift = one + _mean(v - torch.where(one.isfinite(), one, 0), present).detach()
    shift = torch.where(shift.isfinite(), shift, 0)
    offset = _mean(v - shift, present)
    return v - shift - offset, shift + offset


def spread(centered: Tensor, present: Tensor | None, eps: float = 0.0) -> Tensor:
    """The deviation plus `eps`, or 1 where that is 0."""
    variance = _mean(centered * centered, present)
    is_flat = variance == 0
    return torch.where(is_flat, eps or 1.0, torch.where(is_flat, 1, variance).sqrt() + eps)


def _to_unit_range(v: Tensor, present: Tensor | None) -> Tensor:
    low, high = extremes(v, present)
    span = high - low
    return torch.where(span == 0, 0, (v - low) / torch.where(span == 0, 1, span))


def _rescaled(x: Tensor, how: Rescale) -> Tensor:
    def by_channel(numbers: Sequence[float]) -> Tensor | float:
        return numbers[0] if len(numbers) == 1 else column(numbers, x)

    x = x.unflatten(1, (how.groups, -1)).flatten(2) if how.groups else x
    present = ~(x.log() if how.log else x).isnan() if how.gaps else None
    v = _masked(x, present, 1)
    v = v.log() if how.log else v
    if how.spread == "range":
        y = _to_unit_range(v, present)
    else:
        y = centered(v, present)[0] if how.center else v - by_channel(how.origin)
    if how.spread == "stdev":
        y = y / spread(y if how.center else centered(v, present)[0], present, how.eps)
    if (*how.gain, *how.bias) != (1, 0):
        y = y * by_channel(how.gain) + by_channel(how.bias)
    return _masked(y, present, math.nan)


class RescalingOperation(PlaneOperation):
    """It runs on the back ends' `rescale`. Any inputs after the first are a weight and a bias."""

    def description(self, *arguments: Any) -> Rescale:
        raise NotImplementedError

    def kernels(self, plan: Plan) -> Any:
        return backends.kernels(plan.backend).rescale

    def add_forward(self, plan: Plan, inputs: Inputs, y: Buffer, arguments: Arguments) -> None:
        x, *weights = inputs
        affine = Affine(*weights) if weights else None
        self.kernels(plan).forward(plan, x, y, self.description(*arguments), affine)

    def add_backward(self, plan: Plan, inputs: Inputs, dy: Buffer, dxs: Sequence[Buffer], arguments: Arguments) -> None:
        x, *weights = inputs
        affine = Affine(*weights, *dxs[1:]) if weights else None
        self.kernels(plan).backward(plan, x, dy, dxs[0], self.description(*arguments), affine)


class _Rescale(RescalingOperation):
    name = "rescale"
    schema = (
        "bool log, bool center, str spread, float eps, int groups, float[] origin, float[] gain, float[] bias,"
        " bool gaps, int[] ignored, ScalarType dtype"
    )

    def description(self, *arguments: Any) -> Rescale:
        return Rescale(*arguments[:-1])

    def reference(self, x: Tensor, *arguments: Any) -> Tensor:
        how = self.description(*arguments)
        return on_planes(x, how.ignored, lambda planes: _rescaled(planes, how))


rescale = _Rescale()
