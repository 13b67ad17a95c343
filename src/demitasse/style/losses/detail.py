"""The terms that keep the photograph's edges, and keep strokes from crossing them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from demitasse.options import StyleOptions
from demitasse.style.colours import luminance
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.term import CELL, Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

_NOISE = 0.004**2  # The mean square of a band that holds only a camera's noise.
_NEAR = 8  # Pixels. An edge makes its surroundings count: a cheek between an eye and a mouth, but no open sky.
_HALF = 0.5  # A place counts half where the band has this share of its mean energy.
_HELD = 0.3  # Of the weight, at a fine size. Its start has the photograph's detail, and more would undo the strokes.


def _blurred(x: Tensor, radius: int) -> Tensor:
    side = 2 * radius + 1
    across = F.avg_pool2d(F.pad(x, [radius] * 4, "replicate"), (1, side), 1)
    return F.avg_pool2d(across, (side, 1), 1)


class _Band(NamedTuple):
    """The luminance's means over cells, less their mean within a radius."""

    cell: int  # In pixels.
    radius: int  # In cells.
    share: float

    def of(self, seen: Tensor, tile: Tile) -> Tensor:
        means = F.avg_pool2d(luminance(seen), self.cell, ceil_mode=True)
        return (means - _blurred(means, self.radius))[tile.own(self.cell)]


_BANDS = _Band(CELL // 2, 1, 0.4), _Band(CELL, 4, 0.6)  # Lashes and lettering; and the light and shade of forms.


class Detail(Term):
    """One less the correlation of the image with the photograph in one band, where the photograph has edges.

    A correlation leaves the contrast to the painting, so that a pencil drawing can stay pale.
    """

    layer, follows_content = None, True

    def __init__(self, band: _Band, target: Tensor, weight: float) -> None:
        self._band, self._noise = band, _NOISE * target[0].numel()
        nearby = _blurred(_blurred(target.square(), _NEAR // band.cell), _NEAR // band.cell)
        self._counts = nearby / (nearby + _HALF * nearby.mean((1, 2, 3), keepdim=True) + _NOISE)
        self._target = target * self._counts
        self._energy = (target * self._target).sum((1, 2, 3)) + self._noise
        self._weights = weight * (1 - self._noise / self._energy)  # None for a blank photograph.

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        margin = max(band.cell * band.radius for band in _BANDS)
        return Cost(margin, 2.5, 16) if options.detail_weight else Cost(0)

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        if targets.content is None or not options.detail_weight:
            return []
        whole = tiled.tiling.whole(targets.height, targets.width)
        seen = whole.seen_in(targets.content)
        weight = options.detail_weight * (1 if targets.held is None else _HELD)
        return [cls(band, band.of(seen, whole), weight * band.share) for band in _BANDS]

    @property
    def sum_shapes(self) -> list[tuple[int, ...]]:
        return [(1,), (1,)]

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        own, placed = self._band.of(features, tile), tile.placed(self._band.cell)
        return [(own * self._target[placed]).sum((1, 2, 3)), (own.square() * self._counts[placed]).sum((1, 2, 3))]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        shared, energy = sums[0] + self._noise, sums[1] + self._noise
        return (self._weights * (1 - shared / (energy * self._energy).sqrt())).sum()
