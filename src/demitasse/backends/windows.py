"""A window that slides over the last two axes, and what follows a convolution's sums."""

import math
from typing import NamedTuple

from torch import Tensor


class Window(NamedTuple):
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...] = (1, 1)

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True))


class Activation(NamedTuple):
    """`min(max(v, 0), cap) + slope * min(v, 0)`."""

    slope: float | Tensor = 1.0  # One, or one for each channel.
    cap: float = math.inf

    def is_plain(self, slope: float) -> bool:
        return not isinstance(self.slope, Tensor) and (self.slope, self.cap) == (slope, math.inf)
