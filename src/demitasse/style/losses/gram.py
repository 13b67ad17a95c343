"""The terms that match the Gram matrices of the image's features to a painting's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.ops.layers.gram import gram
from demitasse.ops.style.boxes import boxes
from demitasse.ops.style.rounded_gram import rounded_gram
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.distances import SquaredError, Wasserstein
from demitasse.style.losses.term import Grams, Targets, Term
from demitasse.style.losses.weighting import Weighting
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_WIDEST = 256  # Channels, for Wasserstein's distance. Past that its eigenvalues would take too much of a step.


def style_grams(tiled: TiledEncoder, painting: Tensor, alpha: Tensor | None) -> Grams:
    """Each position counts by how visible it is."""
    _, _, height, width = painting.shape
    weightings = {layer: Weighting(tiled, height, width, alpha, layer) for layer in tiled.encoder.style_layers}
    totals = {layer: painting.new_zeros(1, own.channels, own.channels) for layer, own in weightings.items()}
    for tile in tiled.tiles(height, width):
        for layer, features in tiled.encoder.backbone.features(tile.seen_in(painting), weightings).items():
            totals[layer] += gram(boxes(features, weightings[layer].boxes[tile])[0])
    tiled.ranks.add_up(list(totals.values()))
    return {layer: total / max(weightings[layer].total, 1e-30) for layer, total in totals.items()}


class _Match(NamedTuple):
    """One region's part of a term."""

    weighting: Weighting
    distance: SquaredError | Wasserstein
    weight: float


class GramStyle(Term):
    """The distance of `G` from `Gs` at one layer, for each region."""

    def __init__(self, layer: str, matches: Sequence[_Match], in_int16: bool) -> None:
        self.layer, self._matches = layer, matches
        self._gram: Callable[..., Tensor] = rounded_gram if in_int16 else gram

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        # Each mask takes copies of the features and of their gradients, and a tile a copy of some.
        masks, layers = max(len(options.mask), bool(options.protect)), encoder.style_layers
        return Cost(encoder.radius_of(layers), 12 * masks, (2 * masks + 0.7) * encoder.bytes_of(layers))

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        terms = []
        for layer, share in tiled.encoder.style_layers.items():
            matches = []
            for region in targets.regions:
                weighting = Weighting(tiled, targets.height, targets.width, targets.styled(region), layer)
                # By its share of the image, so that a style is as strong in a small region as in a large one.
                weight = options.style_weight * share * region.weight * weighting.total / weighting.positions
                if weight and region.grams[layer].any():
                    is_gram = options.method == "gram" or weighting.channels > _WIDEST
                    distance = (SquaredError if is_gram else Wasserstein)(region.grams[layer])
                    matches.append(_Match(weighting, distance, weight))
            if matches:
                terms.append(cls(layer, matches, tiled.encoder.backbone.precision == torch.int16))
        return terms

    @property
    def sum_shapes(self) -> list[tuple[int, ...]]:
        return [(1, match.weighting.channels, match.weighting.channels) for match in self._matches]

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        parts = boxes(features, *(match.weighting.boxes[tile] for match in self._matches))
        scales = [1 / (match.distance.unit * match.weighting.total) for match in self._matches]
        return [self._gram(part, alpha=scale) for scale, part in zip(scales, parts, strict=True)]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        first, *others = [match.weight * match.distance(g) for match, g in zip(self._matches, sums, strict=True)]
        return sum(others, first)
