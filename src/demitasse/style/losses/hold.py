"""The term that holds a fine size to the picture that it starts from, in the place of the deep layers."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from demitasse.ops.nets.pooling import poolable
from demitasse.ops.style.boxes import boxes
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.term import CELL, Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_WEIGHT = 100.0


def cell_means(x: Tensor) -> Tensor:
    return F.avg_pool2d(poolable(x), CELL, ceil_mode=True)


class Hold(Term):
    """The mean squared distance of the cells' means from the start's. Within a cell, strokes are free."""

    layer, follows_content = None, True

    def __init__(self, means: Tensor, weight: float) -> None:
        self._means, self._weight = means, weight / means[0].numel()

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        return Cost(0)  # Under a byte a pixel.

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        return [] if targets.held is None else [cls(targets.held, _WEIGHT * max(options.content_weight, 1))]

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        (own,) = boxes(features, (tile.own(), None))
        return [(cell_means(own) - self._means[tile.placed(CELL)]).square().sum()]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        return self._weight * sums[0]
