"""How much each position of a layer counts, under a mask."""

import torch.nn.functional as F
from torch import Tensor

from demitasse.ops.style.boxes import Box
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile


def _least_box(roots: Tensor, own: Box) -> tuple[Box, Tensor]:
    used = [roots[0, 0].any(1 - axis).nonzero().flatten().tolist() or [0, -1] for axis in (0, 1)]
    inside = [slice(at[0], at[-1] + 1) for at in used]
    box = [slice(side.start + part.start, side.start + part.stop) for side, part in zip(own[2:], inside, strict=True)]
    return (*own[:2], *box), roots[:, :, inside[0], inside[1]].contiguous()


class Weighting:
    """`boxes[tile]` is the least box that holds all of a tile's features that count, and what to multiply those by."""

    def __init__(self, tiled: TiledEncoder, height: int, width: int, mask: Tensor | None, layer: str) -> None:
        backbone, stride = tiled.encoder.backbone, tiled.encoder.fields[layer].stride
        self.channels, rows, columns = backbone.shape(layer, height, width)
        self.positions = self.total = float(rows * columns)
        self.boxes: dict[Tile, tuple[Box, Tensor | None]]
        if mask is None:
            self.boxes = {tile: (tile.own(stride), None) for tile in tiled.tiles(height, width)}
            return
        # On the CPU, as MPS cannot pool to sizes that do not divide the mask's.
        weights = F.adaptive_avg_pool2d(mask.cpu(), (rows, columns)).to(mask.device)
        self.total, roots = weights.sum().item(), weights.sqrt().to(backbone.dtype)
        self.boxes = {
            tile: _least_box(roots[tile.placed(stride)], tile.own(stride)) for tile in tiled.tiles(height, width)
        }
