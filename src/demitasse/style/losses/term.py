"""What a term of the objective is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from demitasse.options import StyleOptions
from demitasse.style.features.encoder import Encoder
from demitasse.style.tiling.memory_plan import Cost
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tile

CELL = 4  # In pixels. Terms that pool do so over a side that divides it, and no tile cuts one.
_STYLE_IF_PROTECTED = 0.25
Grams = dict[str, Tensor]  # By layer, each a mean over the positions.


class Region(NamedTuple):
    """Where a style applies."""

    grams: Grams
    mask: Tensor | None = None
    weight: float = 1.0
    colours: Tensor | None = None  # A sample of the painting's, `(K, 3)`, on the CPU.
    hypercolumns: Tensor | None = None  # A sample of its features, for the method `neighbors`.


class Targets(NamedTuple):
    """What the terms compare an image with. The content is `(N, 3, H, W)`, and masks `(1, 1, H, W)`."""

    height: int
    width: int
    content: Tensor | None
    regions: Sequence[Region]
    protected: Tensor | None = None
    held: Tensor | None = None  # At a fine size, the means of the cells of the picture that it starts from.

    def styled(self, region: Region) -> Tensor | None:
        """How much each pixel counts towards a region's style. The rest is not to make up for what is protected."""
        if self.protected is None:
            return region.mask
        return (1 - (1 - _STYLE_IF_PROTECTED) * self.protected) * (1 if region.mask is None else region.mask)


class Term(ABC):
    """A loss in two parts: `sums`, which add up over tiles and processes, and the `loss` of their totals.

    It holds its target and is relative to it, so that its weight means the same at every size and for every backbone.
    The loss of a batch is the sum of its images'.
    """

    layer: str | None  # Whose features it takes; None for the image itself.
    follows_content = False  # Whether the terms of this kind depend on the photograph.

    @classmethod
    @abstractmethod
    def cost(cls, encoder: Encoder, options: StyleOptions) -> Cost:
        """Of all the terms of this kind. It is asked for first, as the tiles depend on it."""

    @classmethod
    @abstractmethod
    def build(cls, tiled: TiledEncoder, targets: Targets, options: StyleOptions) -> Sequence["Term"]:
        """The terms of this kind, without those whose weight or target is zero."""

    @property
    def sum_shapes(self) -> list[tuple[int, ...]]:
        """For one image."""
        return [()]

    @abstractmethod
    def sums(self, features: Tensor, tile: Tile) -> Sequence[Tensor]:
        """Over the tile's own positions, from the features of all that it sees."""

    @abstractmethod
    def loss(self, sums: Sequence[Tensor]) -> Tensor: ...
