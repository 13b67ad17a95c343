"""What style transfer minimises, in two parts: sums over a tile, which add up, and the loss that their totals give."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.ops.gram import gram
from demitasse.ops.pooled import parts, squared_distance
from demitasse.ops.tv_loss import tv_loss
from demitasse.options import StyleOptions
from demitasse.style.encoder import Encoder
from demitasse.style.ranks import Ranks
from demitasse.style.tiles import Box, Tile, Tiling

Key = tuple[str | int, str]  # "tv", "content" or a region's number; and the layer.
Sums = dict[Key, Tensor]
Grams = dict[str, Tensor]  # By layer, each a mean over the positions.


class Region(NamedTuple):
    """Where a style applies. Pictures are `(1, 3, H, W)`, and masks `(1, 1, H, W)`."""

    grams: Grams
    mask: Tensor | None = None
    weight: float = 1.0


class Work(NamedTuple):
    """How pictures are encoded: by what, in which tiles, and by whom."""

    encoder: Encoder
    tiling: Tiling = Tiling()
    ranks: Ranks = Ranks()

    def tiles(self, x: Tensor) -> Sequence[Tile]:
        return self.ranks.share(self.tiling.tiles(x.shape[2], x.shape[3]))


class _Weighting:
    """A mask at one layer."""

    def __init__(self, work: Work, like: Tensor, mask: Tensor | None, layer: str) -> None:
        self.channels, *sides = work.encoder.backbone.shape(layer, like.shape[2], like.shape[3])
        self._stride, self._roots = work.encoder.strides[layer], None
        self.positions = self.total = float(sides[0] * sides[1])
        if mask is not None:
            weights = F.adaptive_avg_pool2d(mask, (sides[0], sides[1]))
            self.total, self._roots = weights.sum().item(), weights.sqrt().to(work.encoder.backbone.dtype)
        self._parts: dict[Tile, tuple[Box, Tensor | None]] = {}

    def part(self, tile: Tile) -> tuple[Box, Tensor | None]:
        """The least box that holds all of a tile's features that count, and what to multiply those by."""
        if self._roots is None:
            return tile.own(self._stride), None
        if tile not in self._parts:
            roots, own = self._roots[tile.placed(self._stride)], tile.own(self._stride)
            used = [roots[0, 0].any(1 - axis).nonzero().flatten().tolist() or [0, -1] for axis in (0, 1)]
            box = [slice(side.start + at[0], side.start + at[-1] + 1) for side, at in zip(own[2:], used, strict=True)]
            self._parts[tile] = (
                (*own[:2], *box),
                roots[:, :, used[0][0] : used[0][-1] + 1, used[1][0] : used[1][-1] + 1],
            )
        return self._parts[tile]


def style_grams(work: Work, style: Tensor, alpha: Tensor | None) -> Grams:
    """Each position counts by how visible it is."""
    weightings = {layer: _Weighting(work, style, alpha, layer) for layer in work.encoder.style_layers}
    totals = {layer: style.new_zeros(1, w.channels, w.channels) for layer, w in weightings.items()}
    for tile in work.tiles(style):
        for layer, features in work.encoder.backbone.features(style[tile.seen], weightings).items():
            totals[layer] += gram(parts(features, weightings[layer].part(tile))[0])
    work.ranks.add_up(list(totals.values()))
    return {layer: total / max(weightings[layer].total, 1e-30) for layer, total in totals.items()}


class Objective:
    """The loss of pictures of the size of `like`. A term is relative to its target, and is dropped if that is zero."""

    def __init__(
        self, work: Work, like: Tensor, content: Tensor | None, regions: Sequence[Region], options: StyleOptions
    ) -> None:
        self._encoder, self._ranks, self.tiles = work.encoder, work.ranks, work.tiles(like)
        self._weights: dict[Key, float] = {("tv", ""): options.tv_weight / like.numel()}
        self._content: dict[Tile, dict[str, Tensor]] = {}
        self._styles: dict[str, list[tuple[Key, _Weighting, float]]] = {}
        self._targets: Sums = {}  # Of length 1.
        if content is not None and options.content_weight:
            self._add_content(content, options.content_weight)
        for number, region in enumerate(regions):
            for layer, share in self._encoder.style_layers.items():
                weighting = _Weighting(work, like, region.mask, layer)
                weight = options.style_weight * share * region.weight
                norm = torch.linalg.vector_norm(region.grams[layer].cpu().double()).item()
                if weight and norm and weighting.total:
                    # By its share of the picture, so that a style is as strong in a small region as in a large one.
                    self._weights[number, layer] = weight * weighting.total / weighting.positions
                    self._targets[number, layer] = region.grams[layer] / norm
                    self._styles.setdefault(layer, []).append(
                        ((number, layer), weighting, 1 / (norm * weighting.total))
                    )

    def _add_content(self, content: Tensor, weight: float) -> None:
        encoder, squares = self._encoder, {layer: content.new_zeros(()) for layer in self._encoder.content_layers}
        for tile in self.tiles:
            self._content[tile] = {}
            for layer, features in encoder.backbone.features(content[tile.seen], squares).items():
                self._content[tile][layer] = own = features[tile.own(encoder.strides[layer])].to(
                    torch.float32, copy=True
                )
                squares[layer] += torch.linalg.vector_norm(own, dim=1).square().sum()
        self._ranks.add_up(list(squares.values()))
        for layer, total in squares.items():
            if total.item():
                self._weights["content", layer] = weight * encoder.content_layers[layer] / total.item()

    def sums(self, seen: Tensor, tile: Tile) -> Sums:
        """`seen` is the part of the picture that the tile sees."""
        layers = [
            layer for layer in self._encoder.strides if layer in self._styles or ("content", layer) in self._weights
        ]
        features = self._encoder.backbone.features(seen, layers)
        sums: Sums = {("tv", ""): tv_loss(parts(seen, (tile.own(beyond=1), None))[0])}
        # The backward then starts with the largest features, whose memory the smaller gradients can take over.
        for layer in sorted(layers, key=lambda layer: features[layer].numel()):
            whole, terms = features.pop(layer), self._styles.get(layer, [])
            if ("content", layer) in self._weights:
                (own,) = parts(whole, (tile.own(self._encoder.strides[layer]), None))
                sums["content", layer] = squared_distance(own, self._content[tile][layer])
            copies = parts(whole, *(weighting.part(tile) for _, weighting, _ in terms)) if terms else ()
            sums |= {key: gram(part, alpha=scale) for (key, _, scale), part in zip(terms, copies, strict=True)}
        return sums

    def loss(self, sums: Sums) -> Tensor:
        terms = (squared_distance(v, self._targets[key]) if key in self._targets else v for key, v in sums.items())
        return torch.stack([self._weights[key] * term for key, term in zip(sums, terms, strict=True)]).sum()

    def _recorded(self, x: Tensor, tile: Tile) -> tuple[Tensor, Sums]:
        with torch.enable_grad():
            seen = x[tile.seen].detach().requires_grad_()
            return seen, self.sums(seen, tile)

    def _added_up(self, x: Tensor, tiles: Sequence[Tile]) -> Sums:
        totals = {key: x.new_zeros(self._targets[key].shape if key in self._targets else ()) for key in self._weights}
        for tile in tiles:
            for key, value in self.sums(x[tile.seen], tile).items():
                totals[key] += value
        return totals

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        totals = self._added_up(x, self.tiles)
        self._ranks.add_up(list(totals.values()))
        return self.loss(totals)

    @torch.no_grad()
    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The loss's slopes go back through each tile in turn. All but the first are computed again for that."""
        totals, recorded = self._added_up(x, self.tiles[1:]), [self._recorded(x, tile) for tile in self.tiles[:1]]
        for key, value in recorded[0][1].items() if recorded else ():
            totals[key] += value
        self._ranks.add_up(list(totals.values()))
        with torch.enable_grad():
            loss = self.loss({key: total.requires_grad_() for key, total in totals.items()})
        slopes, gradient = torch.autograd.grad(loss, list(totals.values())), torch.zeros_like(x)
        for tile in self.tiles:
            seen, sums = recorded.pop() if recorded else self._recorded(x, tile)
            gradient[tile.seen] += torch.autograd.grad([sums[key] for key in totals], seen, slopes)[0]
        self._ranks.add_up([gradient])
        return loss.detach(), gradient
