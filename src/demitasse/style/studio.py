"""What runs can share: the options, the backbone and the styles."""

from collections.abc import Sequence
from typing import Any

import torch

from demitasse import pictures
from demitasse.options import StyleOptions
from demitasse.pictures import Source
from demitasse.style import encoder, hardware, styles
from demitasse.style.styles import Painting, Statistics


class Studio:
    def __init__(self, sources: Sequence[Source], options: StyleOptions, device: torch.device) -> None:
        blend: Any = options.blend or [1 / max(len(sources), 1)] * len(sources)
        if not sources:
            raise ValueError("a style is needed")
        if len(blend) != len(sources):
            raise ValueError(f"blend needs a weight for each of the {len(sources)} styles, but has {len(blend)}")
        if len(options.mask) not in (0, 1, len(sources)):
            raise ValueError(f"give one mask, or one for each of the {len(sources)} styles; got {len(options.mask)}")
        self.sources, self.options, self.device, self.blend = sources, options, device, list[float](blend)
        named = *sources, *options.mask, options.init, options.backbone, options.backbone_weights
        self.inputs = pictures.files_of(*named)
        for source in (source for source in sources if not styles.is_statistics(source)):
            pictures.size_of(source, "style")  # Before a download.
        self.encoder, self.dtype = encoder.load(options, device), hardware.choose_type(options, device)
        self._opened: tuple[int, list[Painting | Statistics]] = 0, []

    def styles(self, size: int) -> list[Painting | Statistics]:
        """For a picture with this long side."""
        if self._opened[0] != size:
            opened = [styles.open_style(source, size, self.options, self.encoder) for source in self.sources]
            self._opened = size, opened
        return self._opened[1]
