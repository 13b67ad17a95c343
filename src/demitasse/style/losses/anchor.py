"""The terms that hold pixels near the photograph's: where they are protected, and everywhere for a light touch."""

from collections.abc import Sequence

from torch import Tensor

from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.hold import cell_means
from demitasse.style.losses.term import CELL, Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_PROTECTED, _LIGHT = 200.0, 30.0
_FINE = 0.1  # What single pixels count, beside the cells' means: little, so that brushwork still shows.


def _light_touch(options: StyleOptions) -> float:
    """The content's features hardly see colour, so that even a weak Wasserstein term would take all of it."""
    return 0.0 if options.method == "gram" else _LIGHT * options.content_weight * max(1 - options.strength, 0) ** 2


class Anchor(Term):
    """The mean squared distance to the photograph's colours, of the cells' means and of the pixels."""

    layer, follows_content = None, True

    def __init__(self, photograph: Tensor, mask: Tensor | None, weight: float) -> None:
        self._photograph, self._mask = photograph, mask
        self._weight = weight / (photograph.shape[2] * photograph.shape[3])

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        is_protected = bool(options.protect)
        return Cost(0, 12 + 5 * is_protected, 48) if is_protected or _light_touch(options) else Cost(0)

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        if targets.content is None:
            return []
        terms = [cls(targets.content, None, weight)] if (weight := _light_touch(options)) else []
        if targets.protected is not None:
            terms.append(cls(targets.content, targets.protected, _PROTECTED * max(options.strength, 1)))
        return terms

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        error = features[tile.own()] - self._photograph[tile.placed()]
        error = error if self._mask is None else error * self._mask[tile.placed()]
        cells = cell_means(error)
        return [CELL**2 * cells.square().sum() + _FINE * error.square().sum()]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        return self._weight * sums[0]
