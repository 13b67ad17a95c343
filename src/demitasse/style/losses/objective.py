"""What style transfer minimises: a list of terms, evaluated tile by tile. A whole image is one tile."""

import math
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.geometry import round_up
from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.anchor import Anchor
from demitasse.style.losses.content import Content
from demitasse.style.losses.detail import Detail
from demitasse.style.losses.gram import GramStyle
from demitasse.style.losses.hold import Hold
from demitasse.style.losses.join import Join
from demitasse.style.losses.neighbors import Neighbors
from demitasse.style.losses.palette import Palette
from demitasse.style.losses.term import CELL, Targets, Term
from demitasse.style.losses.total_variation import TotalVariation
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile, Tiling

KINDS: tuple[type[Term], ...] = TotalVariation, Content, GramStyle, Neighbors, Detail, Palette, Anchor, Hold, Join
_BORDER = 16  # All that the shallow layers see, which draw the frame.


def tiling_of(encoder: Encoder, options: StyleOptions) -> Tiling:
    """With the margin and the border that the terms need, and no limit on memory."""
    stride, margin = math.lcm(encoder.stride, CELL), max(kind.cost(encoder, options).margin for kind in KINDS)
    if margin == math.inf:
        if options.seamless:
            raise InputError("seamless needs a backbone none of whose layers sees the whole picture")
        return Tiling(stride)
    margin = round_up(int(margin), stride)
    border = min(round_up(_BORDER, stride), margin) if options.padding == "reflect" or options.seamless else 0
    return Tiling(stride, margin, border=border, wraps=options.seamless)


def total_cost(encoder: Encoder, options: StyleOptions) -> Cost:
    """Of the backbone and all the terms."""
    _, image_bytes, tile_bytes, fixed_bytes = zip(*(kind.cost(encoder, options) for kind in KINDS), strict=True)
    margin = tiling_of(encoder, options).margin
    own = encoder.backbone.bytes_per_pixel(encoder.fields)
    return Cost(margin, sum(image_bytes), sum(tile_bytes) + own, sum(fixed_bytes))


def terms_of(tiled: TiledEncoder, targets: Targets, options: StyleOptions, follows_content: bool) -> list[Term]:
    kinds = [kind for kind in KINDS if kind.follows_content == follows_content]
    return [term for kind in kinds for term in kind.build(tiled, targets, options)]


class Objective:
    """The loss of images of one size."""

    def __init__(self, tiled: TiledEncoder, height: int, width: int, terms: Sequence[Term]) -> None:
        self._backbone, self.ranks, self.tiles = tiled.encoder.backbone, tiled.ranks, tiled.tiles(height, width)
        self.wraps = tiled.tiling.wraps
        self.is_cut = height * width > tiled.tiling.most_pixels  # For want of memory.

        def size(term: Term) -> int:
            return math.prod(self._backbone.shape(term.layer, height, width)) if term.layer else 0

        # The backward then starts with the largest features, whose memory the smaller gradients can take over.
        self.terms = sorted(terms, key=size)
        self._last_terms = {term.layer: term for term in self.terms if term.layer}

    @classmethod
    def of(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> "Objective":
        terms = [term for kind in KINDS for term in kind.build(tiled, targets, options)]
        return cls(tiled, targets.height, targets.width, terms)

    def _sums(self, seen: Tensor, tile: Tile) -> list[Tensor]:
        """Those of all the terms, in a row. `seen` is the part of the image that the tile sees."""
        features, sums = self._backbone.features(seen, self._last_terms), list[Tensor]()
        for term in self.terms:
            sums += term.sums(features[term.layer] if term.layer else seen, tile)
            if term.layer and self._last_terms[term.layer] is term:
                del features[term.layer]
        return sums

    def _loss(self, totals: Sequence[Tensor]) -> Tensor:
        remaining = iter(totals)
        return torch.stack([term.loss(list(islice(remaining, len(term.sum_shapes)))) for term in self.terms]).sum()

    def _recorded(self, image: Tensor, tile: Tile) -> tuple[Tensor, list[Tensor]]:
        with torch.enable_grad():
            seen = tile.seen_in(image).detach().requires_grad_()
            return seen, self._sums(seen, tile)

    def _added_up(self, image: Tensor, tiles: Sequence[Tile]) -> list[Tensor]:
        totals = [image.new_zeros(shape) for term in self.terms for shape in term.sum_shapes]
        for tile in tiles:
            _add_to(totals, self._sums(tile.seen_in(image), tile))
        return totals

    def differentiable(self, images: Tensor) -> Tensor:
        """The sum of a batch's losses, under the caller's autograd. There must be one tile."""
        (tile,) = self.tiles
        return self._loss(self._sums(tile.seen_in(images), tile))

    @torch.no_grad()
    def __call__(self, image: Tensor) -> Tensor:
        totals = self._added_up(image, self.tiles)
        self.ranks.add_up(totals)
        return self._loss(totals)

    @torch.no_grad()
    def with_gradient(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The totals' gradients go back through each tile in turn. All but the first are computed again for that."""
        totals = self._added_up(image, self.tiles[1:])
        recorded = [self._recorded(image, tile) for tile in self.tiles[:1]]  # None, in a process that has no tile.
        if recorded:
            _add_to(totals, recorded[0][1])
        self.ranks.add_up(totals)
        with torch.enable_grad():
            loss = self._loss([total.requires_grad_() for total in totals])
        by_totals, gradient = torch.autograd.grad(loss, totals), torch.zeros_like(image)
        for tile in self.tiles:
            seen, sums = recorded.pop() if recorded else self._recorded(image, tile)
            tile.add_gradient(gradient, torch.autograd.grad(_dot(sums, by_totals), seen)[0])
        self.ranks.add_up([gradient])
        return loss.detach(), gradient


@torch.enable_grad()
def _dot(sums: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """Given the gradients themselves, autograd would import SymPy to check their shapes, which takes 0.2 s."""
    return torch.stack([own.flatten() @ other.flatten() for own, other in zip(sums, gradients, strict=True)]).sum()


def _add_to(totals: Sequence[Tensor], sums: Sequence[Tensor]) -> None:
    for total, part in zip(totals, sums, strict=True):
        total += part
