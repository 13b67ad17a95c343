"""The terms that give each place the features of the most similar place in a painting.

After Kolkin et al., "Neural Neighbor Style Transfer" (2022). Places are matched once, by the photograph, so that the
objective stays the same from step to step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.ops.style.boxes import boxes
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses import hypercolumns
from demitasse.style.losses.term import CELL, Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_CANDIDATES = 12288  # From all the paintings of a picture. A fixed number keeps the search linear in the pixels.
_AT_ONCE = 1024  # Cells that are compared with all of them.
_WEIGHT = 0.25  # Beside the Gram matrices' terms, which keep flat areas from taking one flat match.
_TINY = 1e-12


def candidates(options: StyleOptions) -> int:
    """How many hypercolumns a run needs of its paintings."""
    return _CANDIDATES if options.method == "neighbors" else 0


class _Standard(NamedTuple):
    """Centres a set of hypercolumns, and gives each layer its share of their mean squared length."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def of(cls, mean: Tensor, mean_square: Tensor, encoder: Encoder) -> "_Standard":
        variances = (mean_square - mean.square()).clamp(min=0).split(hypercolumns.widths(encoder), -1)
        scales = [
            (share / (own.sum(-1, keepdim=True) + _TINY)).sqrt().expand_as(own)
            for own, share in zip(variances, encoder.style_layers.values(), strict=True)
        ]
        return cls(mean, torch.cat(scales, -1))

    def __call__(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean).mul_(self.scale)


def _standard_of_photograph(tiled: TiledEncoder, photograph: Tensor) -> _Standard:
    sums = [photograph.new_zeros(len(photograph), 1, sum(hypercolumns.widths(tiled.encoder))) for _ in range(2)]
    for tile in tiled.tiles(*photograph.shape[2:]):
        vectors = hypercolumns.of_tile(tiled.encoder, photograph, tile).flatten(1, 2)
        sums[0] += vectors.sum(1, keepdim=True)
        sums[1] += vectors.square_().sum(1, keepdim=True)
    tiled.ranks.add_up(sums)
    cells = photograph[0, 0, ::CELL, ::CELL].numel()
    return _Standard.of(sums[0] / cells, sums[1] / cells, tiled.encoder)


def nearest_rows(tiled: TiledEncoder, photograph: Tensor, samples: Sequence[Tensor]) -> dict[Tile, Tensor]:
    """For each of a tile's cells, each sample's row with the greatest cosine: `(N, samples, rows, columns)`."""
    standard, found = _standard_of_photograph(tiled, photograph), {}
    directions = []
    for rows in samples:
        own = _Standard.of(rows.mean(0), rows.square().mean(0), tiled.encoder)(rows).to(photograph.dtype)
        directions.append(own.div_(torch.linalg.vector_norm(own, dim=1, keepdim=True) + _TINY))
    for tile in tiled.tiles(*photograph.shape[2:]):
        vectors = hypercolumns.of_tile(tiled.encoder, photograph, tile)
        shape, vectors = vectors.shape[:3], standard(vectors.flatten(1, 2)).flatten(0, 1)
        best = [torch.cat([(some @ own.T).argmax(1) for some in vectors.split(_AT_ONCE)]) for own in directions]
        found[tile] = torch.stack([rows.view(shape) for rows in best], 1)
    return found


class _Match(NamedTuple):
    """One region's part of a term."""

    mean: Tensor  # Of the painting's features.
    directions: Tensor  # From that, of length 1, for each of its sampled cells.
    mask: Tensor | None
    weight: float  # Of one position.

    @classmethod
    def of(cls, features: Tensor, mask: Tensor | None, weight: float) -> "_Match":
        mean = features.mean(0)
        return cls(mean, F.normalize(features - mean, dim=1), mask, weight)


class Neighbors(Term):
    """The mean cosine distance at one layer between a position's features and its match's, less the painting's mean."""

    follows_content = True

    def __init__(self, layer: str, stride: int, nearest: dict[Tile, Tensor], matches: Sequence[_Match]) -> None:
        self.layer, self._stride, self._nearest, self._matches = layer, stride, nearest, matches

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        if options.method != "neighbors":
            return Cost(0)
        regions, width = max(len(options.mask), 1), sum(hypercolumns.widths(encoder))
        tile_bytes = encoder.bytes_of(encoder.style_layers) + regions * 4 * width / CELL**2
        fixed_bytes = 4 * _CANDIDATES * (3 * width + _AT_ONCE)
        return Cost(encoder.radius_of(encoder.style_layers), 5 * regions, tile_bytes, fixed_bytes)

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        regions = [region for region in targets.regions if region.weight and region.hypercolumns is not None]
        samples = [region.hypercolumns for region in regions if region.hypercolumns is not None]
        if targets.content is None or not regions or not options.style_weight:
            return []
        encoder, nearest, terms = tiled.encoder, nearest_rows(tiled, targets.content, samples), []
        masks = [targets.styled(region) for region in regions]
        by_layer = zip(*(rows.split(hypercolumns.widths(encoder), 1) for rows in samples), strict=True)
        for (layer, share), parts in zip(encoder.style_layers.items(), by_layer, strict=True):
            stride = encoder.fields[layer].stride
            spacing = stride * hypercolumns.pooling_of(stride)
            weight = _WEIGHT * options.style_weight * share * spacing**2 / (targets.height * targets.width)
            matches = [
                _Match.of(rows, mask, weight * region.weight)
                for region, mask, rows in zip(regions, masks, parts, strict=True)
            ]
            terms.append(cls(layer, stride, nearest, matches))
        return terms

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        (own,) = boxes(features, (tile.own(self._stride), None))
        own, spacing = hypercolumns.pooled(own, self._stride), self._stride * hypercolumns.pooling_of(self._stride)
        shape = own.shape[2], own.shape[3]
        nearest, own = hypercolumns.resampled(self._nearest[tile], CELL, spacing, shape), own.movedim(1, 3)
        parts = []
        for match, rows in zip(self._matches, nearest.unbind(1), strict=True):
            centred = own - match.mean
            distances = 1 - (centred * match.directions[rows]).sum(3) / (centred.square().sum(3) + _TINY).sqrt()
            if match.mask is not None:
                distances = distances * hypercolumns.resampled(match.mask[tile.placed()], 1, spacing, shape)[0]
            parts.append(match.weight * distances.sum())
        return [torch.stack(parts).sum()]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        return sums[0]
