"""The term that smooths the image."""

from collections.abc import Sequence

from torch import Tensor

from demitasse.ops.layers.tv_loss import tv_loss
from demitasse.ops.style.boxes import boxes
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.term import Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile


class TotalVariation(Term):
    """It stays at a weight of 0 too, so that an objective always has a term."""

    layer = None

    def __init__(self, weight: float) -> None:
        self._weight = weight

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        return Cost(margin=1)

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        return [cls(options.tv_weight / (3 * targets.height * targets.width))]

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        return [tv_loss(boxes(features, (tile.own(beyond=1), None))[0])]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        return self._weight * sums[0]
