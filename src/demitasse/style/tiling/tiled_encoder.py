"""How images are encoded: by what, in which tiles, and by which processes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from demitasse.style.features.encoder import Encoder
from demitasse.style.tiling.ranks import Ranks
from demitasse.style.tiling.tiles import Tile, Tiling


class TiledEncoder(NamedTuple):
    encoder: Encoder
    tiling: Tiling = Tiling()
    ranks: Ranks = Ranks()

    def tiles(self, height: int, width: int) -> Sequence[Tile]:
        """This process's."""
        return self.ranks.share(self.tiling.tiles(height, width))

    def for_pixels(self, pixels: int) -> "TiledEncoder":
        """The same for an image of this size, but equal to all others that have room for it."""
        has_room = pixels <= self.tiling.most_pixels
        return self._replace(tiling=self.tiling._replace(most_pixels=math.inf)) if has_room else self
