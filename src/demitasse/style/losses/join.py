"""The term that keeps the joins of a seamless image as smooth as the rest of it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.term import Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_WEIGHT = 100.0
_LEVEL = 1 / 255  # Smaller changes are not seen.


class Join(Term):
    """By how much the mean change across one join exceeds that between all neighbouring lines, relative and squared.

    A wrapped border is not enough where a stride does not divide the side: no position then owns the last lines.
    """

    layer = None

    def __init__(self, axis: int, lines: int, values: int, weight: float) -> None:
        """`values` is how many a line has."""
        self._axis, self._lines, self._values, self._weight = axis, lines, values, weight

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        return Cost(1, tile_bytes=48) if options.seamless else Cost(0)

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        if not (options.seamless and tiled.tiling.whole(targets.height, targets.width).rows.border):
            return []
        weight = _WEIGHT * max(options.strength, 1)
        sides = (2, targets.height, targets.width), (3, targets.width, targets.height)
        return [cls(axis, lines, 3 * across, weight / lines) for axis, lines, across in sides]

    @property
    def sum_shapes(self) -> list[tuple[int, ...]]:
        return [(1,), (1,)]

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        own = features[tile.own(beyond=1)].transpose(2, self._axis)[..., :-1]
        changes = own.diff(dim=2).abs().sum((1, 3))
        is_last = (tile.rows if self._axis == 2 else tile.columns).end is None
        return [changes.sum(1), changes[:, -1] * is_last]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        usual, across = sums[0] / (self._lines * self._values), sums[1] / self._values
        return self._weight * torch.relu((across - usual) / (usual + _LEVEL)).square().sum()
