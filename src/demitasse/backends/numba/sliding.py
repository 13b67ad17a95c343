"""What the kernels that slide a window over channels-last float32 share: the geometry, and the last steps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.layout import Spec
from demitasse.backends.numba.memory import Ptr, load, store
from demitasse.backends.numba.vector import Vec, fma, inline, maximum, minimum
from demitasse.backends.windows import Activation, Window

_IDENTITY, _RELU, _GENERAL = range(3)
_SPARE = 64  # Lanes past the last channel.


class Axis(NamedTuple):
    size: int
    results: int
    kernel: int
    stride: int
    pad: int
    dilation: int


def axes(x: Spec, y: Spec, window: Window) -> tuple[Axis, Axis]:
    rows, columns = map(Axis, x.shape[2:], y.shape[2:], *window)
    return rows, columns


class Ending(NamedTuple):
    """Adds the bias and a residual, activates, and writes `channels` of each pixel's `pitch`, from `first` on."""

    channels: int
    pitch: int
    first: int
    has_residual: int
    kind: int
    cap: float


def ending(y: Spec, channels: int, first: int, has_residual: bool, activation: Activation) -> Ending:
    kind = _IDENTITY if activation.is_plain(1) else _RELU if activation.is_plain(0) else _GENERAL
    return Ending(channels, y.channels, first, int(has_residual), kind, float(activation.cap))


def bias_and_slopes(bias: Tensor, activation: Activation) -> Tensor:
    return F.pad(torch.cat([bias, torch.ones_like(bias) * activation.slope]), (0, _SPARE))


@inline
def finish(v: Vec, pixel: int, c: int, end: int, terms: Ptr, residual: Ptr, y: Ptr, how: Ending) -> None:
    """The channels from `c` up to `end`. `terms` are the bias and the slopes."""
    v += terms[c]
    if how.has_residual:
        v += load(residual + pixel * how.channels, c, end)
    if how.kind == _RELU:
        v = maximum(0, v)
    elif how.kind == _GENERAL:
        v = fma(minimum(0, v), terms[how.channels + c], minimum(how.cap, maximum(0, v)))
    store(y + (pixel * how.pitch + how.first), c, v, end)
