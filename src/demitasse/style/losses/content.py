"""The terms that keep the image's features near the photograph's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.ops.style.boxes import boxes
from demitasse.ops.style.squared_distance import squared_distance
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.term import Targets, Term
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile


class Content(Term):
    """`|F - Fc|² / |Fc|²` at one layer."""

    follows_content = True

    def __init__(self, layer: str, stride: int, target: dict[Tile, Tensor], weights: Tensor) -> None:
        self.layer, self._stride = layer, stride
        self._target, self._weights = target, weights

    @classmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        return Cost(encoder.radius_of(encoder.content_layers), image_bytes=encoder.bytes_of(encoder.content_layers))

    @classmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence[Term]:
        if targets.content is None or not options.content_weight or not tiled.encoder.content_layers:
            return []
        encoder, shares = tiled.encoder, tiled.encoder.content_layers
        own: dict[str, dict[Tile, Tensor]] = {layer: {} for layer in shares}
        squares = {layer: targets.content.new_zeros(len(targets.content)) for layer in shares}
        for tile in tiled.tiles(targets.height, targets.width):
            for layer, features in encoder.backbone.features(tile.seen_in(targets.content), shares).items():
                own[layer][tile] = features[tile.own(encoder.fields[layer].stride)].to(targets.content, copy=True)
                squares[layer] += torch.linalg.vector_norm(own[layer][tile], dim=1).square().sum((1, 2))
        tiled.ranks.add_up(list(squares.values()))
        weights = {layer: options.content_weight * share / squares[layer] for layer, share in shares.items()}
        return [
            cls(layer, encoder.fields[layer].stride, own[layer], weights[layer].nan_to_num(posinf=0))
            for layer in shares
        ]

    @property
    def sum_shapes(self) -> list[tuple[int, ...]]:
        return [(1,)]

    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        (own,) = boxes(features, (tile.own(self._stride), None))
        return [squared_distance(own, self._target[tile])]

    def loss(self, sums: Sequence[Tensor]) -> Tensor:
        return (self._weights * sums[0]).sum()
