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

    def for_painting(self, pixels: int) -> "TiledEncoder":
        """The same for a painting of this size, which does not wrap. It equals all others that have room for it."""
        most = math.inf if pixels <= self.tiling.most_pixels else self.tiling.most_pixels
        return self._replace(tiling=self.tiling._replace(most_pixels=most, wraps=False))
