"""The term that keeps the image to a painting's colours."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.ops.style.boxes import boxes
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses import colour_table
from demitasse.style.losses.term import Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_SLACK = 0.5 / colour_table.CELLS  # Nearer colours are left alone, or smooth areas would gather into bands.


class _Match(NamedTuple):
    """One region's part of the term."""

    table: Tensor
    mask: Tensor | None


class Palette(Term):
    """The mean over the pixels of the squared distance to the painting's nearest colour, for each region."""

    layer = None

    def __init__(self, matches: Sequence[_Match], protected: Tensor | None, weight: float) -> None:
        self._matches, self._protected, self._weight = matches, protected, weight

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        regions = max(len(options.mask), 1) if options.palette_weight else 0
        return Cost(0, tile_bytes=24 * regions, fixed_bytes=12 * colour_table.CELLS**3 * regions)

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        weight = options.palette_weight * options.strength / (targets.height * targets.width)
        matches = [
            _Match(colour_table.nearest_colours(region.colours).to(tiled.encoder.backbone.device), region.mask)
            for region in targets.regions
            if weight and region.weight and region.colours is not None
        ]
        return [cls(matches, targets.protected, weight)] if matches else []

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        pixels, errors = boxes(features, (tile.own(), None))[0].movedim(1, 3).contiguous(), []
        cells = colour_table.cells_of(pixels.detach(), 3).flatten()
        for table, mask in self._matches:
            distance = torch.linalg.vector_norm(pixels - table.index_select(0, cells).view_as(pixels), dim=3)
            error = (distance - _SLACK).relu().square()[:, None]
            errors.append(error if mask is None else error * mask[tile.placed()])
        total = sum(errors[1:], errors[0])
        return [(total if self._protected is None else total * (1 - self._protected[tile.placed()])).sum()]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        return self._weight * sums[0]
