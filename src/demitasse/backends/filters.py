"""A convolution's frozen weights, and what is fused into it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class Fused(NamedTuple):
    """What goes with a 3×3 convolution."""

    padding: tuple[int, int] = (1, 1)  # Each from 0 to 2.
    relu: bool = False
    pooling: str | None = None  # "max" or "average", of 2×2 windows after the ReLU; an odd edge is dropped,
    rounds_up: bool = False  # or with this, for "max", pooled alone.

    def sides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The height and width of the result."""
        sums = [side + 2 * pad - 2 for side, pad in zip(shape[2:], self.padding, strict=True)]
        return tuple((side + self.rounds_up) // 2 if self.pooling else side for side in sums)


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

    @functools.cached_property
    def widened(self) -> "Filters":
        return Filters(self.weight.float(), self.bias.float(), self.fused)
