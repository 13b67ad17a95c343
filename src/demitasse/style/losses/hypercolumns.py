"""Hypercolumns: for each cell of an image, the features of all the style layers there, in one vector."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.geometry import ceil_div
from demitasse.ops.nets.pooling import poolable
from demitasse.style.features.encoder import Encoder
from demitasse.style.losses.term import CELL
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile


def widths(encoder: Encoder) -> list[int]:
    """Each layer's part of a vector."""
    return [encoder.channels[layer] for layer in encoder.style_layers]


def pooling_of(stride: int) -> int:
    """Over how many positions a side a layer's features are averaged."""
    return max(CELL // stride, 1)


def pooled(features: Tensor, stride: int) -> Tensor:
    side = pooling_of(stride)
    return F.avg_pool2d(poolable(features), side, ceil_mode=True) if side > 1 else features


def resampled(x: Tensor, spacing: int, new_spacing: int, shape: tuple[int, int]) -> Tensor:
    """From one grid to another, by the value at the centre of each new position. Spacings are in pixels."""
    for axis, count in zip((2, 3), shape, strict=True):
        centres = torch.arange(count, device=x.device) * new_spacing + new_spacing // 2
        x = x.index_select(axis, (centres // spacing).clamp(max=x.shape[axis] - 1))
    return x


def of_tile(encoder: Encoder, image: Tensor, tile: Tile) -> Tensor:
    """`(N, rows, columns, channels)`, for its own cells."""
    _, _, height, width = image[tile.placed()].shape
    parts = []
    for layer, features in encoder.backbone.features(tile.seen_in(image), encoder.style_layers).items():
        stride = encoder.fields[layer].stride
        own = pooled(features[tile.own(stride)], stride)
        own = resampled(own, stride * pooling_of(stride), CELL, (ceil_div(height, CELL), ceil_div(width, CELL)))
        parts.append(own.movedim(1, 3))
    return torch.cat(parts, 3).to(image.dtype)


def sample(tiled: TiledEncoder, painting: Tensor, alpha: Tensor | None, count: int) -> Tensor:
    """At most about `count` vectors of a painting's visible cells, in its four rotations."""
    generator, found = torch.Generator().manual_seed(0), []
    visible = torch.ones_like(painting[:, :1]) if alpha is None else alpha
    visible = F.avg_pool2d(visible, CELL, ceil_mode=True)
    for turns in range(4):
        turned, weights = painting.rot90(turns, (2, 3)).contiguous(), visible.rot90(turns, (2, 3)).cpu()
        cells = (weights.flatten() > weights.max() / 2).nonzero()[:, 0]
        cells = cells[torch.randperm(len(cells), generator=generator, device="cpu")[: math.ceil(count / 4)]]
        rows = torch.full((weights.numel(),), -1, device="cpu")  # Each cell's in the sample.
        rows[cells] = torch.arange(len(cells), device="cpu")
        rows = rows.view(weights.shape).to(painting.device)
        found.append(painting.new_zeros(len(cells), sum(widths(tiled.encoder))))
        for tile in tiled.tiles(*turned.shape[2:]):
            own = rows[tile.placed(CELL)][:, 0]
            found[-1][own[own >= 0]] = of_tile(tiled.encoder, turned, tile)[own >= 0]
    tiled.ranks.add_up(found)
    return torch.cat(found)
