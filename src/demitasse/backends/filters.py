"""A convolution's frozen weights, and what is fused into it."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class Fused(NamedTuple):
    """What goes with a 3×3 convolution."""

    padding: tuple[int, int] = (1, 1)  # Each from 0 to 2.
    relu: bool = False
    pooling: str | None = None  # "max" or "average", of 2×2 windows after the ReLU; an odd edge is dropped.


@dataclass(frozen=True, eq=False)
class Filters:
    """The tensors must never change, as a back end keeps copies of them in `packed`."""

    weight: Tensor  # (outputs, inputs, 3, 3)
    bias: Tensor
    fused: Fused = Fused()
    packed: dict[tuple[int | None, bool], tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def unpooled(self) -> "Filters":
        return Filters(self.weight, self.bias, self.fused._replace(pooling=None))
