"""DataNormalizer's steps along each plane of `(N, C, ...)`, which is a series once it is flattened.

With `gaps`, a NaN stays and is skipped: the value before another is the last that is not NaN.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from demitasse.ops.layers.planes import PlaneOperation, on_planes


def _delayed(v: Tensor, first: int) -> Tensor:
    """On MPS, `F.pad` of long rows gives wrong values."""
    return torch.cat([torch.full_like(v[..., :1], first), v[..., :-1]], -1)


def _previous(v: Tensor) -> tuple[Tensor, Tensor]:
    """The last value before each that is not a gap, and whether there is one and this is no gap either."""
    present = ~v.isnan()
    latest = torch.where(present, torch.arange(v.shape[-1], device=v.device), -1).cummax(-1).values
    before = _delayed(latest, -1)
    return v.gather(-1, before.clamp(min=0)), present & (before >= 0)


def _running_sum(v: Tensor, gaps: bool) -> Tensor:
    if not gaps:
        return v.cumsum(-1)
    missing = v.isnan()
    return torch.where(missing, math.nan, torch.where(missing, 0, v).cumsum(-1))


def _returns(v: Tensor, gaps: bool) -> Tensor:
    if not gaps:
        return torch.cat([torch.zeros_like(v[..., :1]), v[..., 1:] / v[..., :-1] - 1], -1)
    previous, follows = _previous(v)
    return torch.where(v.isnan(), math.nan, torch.where(follows, v, 1) / torch.where(follows, previous, 1) - 1)


def differences(v: Tensor, gaps: bool) -> Tensor:
    """What undoes a running sum."""
    if not gaps:
        return v - _delayed(v, 0)
    previous, follows = _previous(v)
    return v - torch.where(follows, previous, 0)


class _AlongPlanes(PlaneOperation):
    schema = "bool gaps, int[] ignored, ScalarType dtype"

    def __init__(self, name: str, formula: Callable[[Tensor, bool], Tensor]) -> None:
        self.name, self._formula = name, formula
        super().__init__()

    def reference(self, x: Tensor, gaps: bool, ignored: Sequence[int], dtype: torch.dtype) -> Tensor:
        return on_planes(x, ignored, lambda v: self._formula(v, gaps))


running_sum = _AlongPlanes("running_sum", _running_sum)
returns = _AlongPlanes("returns", _returns)
