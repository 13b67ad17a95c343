"""A style: a painting, or the statistics that were saved from one."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from demitasse._support import decoding, images
from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse.options import StyleOptions
from demitasse.style.features.backbone import PROBE
from demitasse.style.features.encoder import Encoder
from demitasse.style.io import colours, saved_style
from demitasse.style.io.canvas import Proportions, check_sides
from demitasse.style.io.colours import Palette, Size
from demitasse.style.io.saved_style import SavedStyle
from demitasse.style.losses.gram import style_grams
from demitasse.style.losses.term import Grams, Region
from demitasse.style.tiling.memory_plan import decoding_room
from demitasse.style.tiling.tiled_encoder import TiledEncoder

MOST_STYLES = 500  # In one picture. A JPEG has room for the digests of not many more.


def _grams(painting: Image.Image, tiled: TiledEncoder, size: Size, palette: Palette | None = None) -> Grams:
    x, alpha = colours.colours_and_alpha(painting, size, tiled.encoder.backbone.device)
    return style_grams(tiled, Palette.of(painting).moved_to(palette, x) if palette else x, alpha)


class Painting:
    """Opened at one long side. It keeps the statistics that it has computed."""

    def __init__(self, source: Source, side: int, room: float) -> None:
        self._source, self._room = source, room
        self._image = images.open_picture(source, side, "style", room)
        self.size, self.fingerprint = self._image.size, images.digest(self._image)
        self._cached_grams = functools.lru_cache(16)(functools.partial(_grams, self._image))

    def grams(self, tiled: TiledEncoder, reduction: int, palette: Palette | None = None) -> Grams:
        """With a `palette`, those of the painting in these colours."""
        size = colours.reduced(self.size, reduction)
        if palette:
            return _grams(self._image, tiled, size, palette)
        return self._cached_grams(tiled.for_pixels(size[0] * size[1]), size)

    def save(self, path: Path, tiled: TiledEncoder, options: StyleOptions) -> None:
        reductions = [1 << n for n in range((min(self.size) // tiled.encoder.stride).bit_length())]
        grams = {
            f"{round(max(self.size) / reduction)}/{layer}": matrix[0].cpu()
            for reduction in reductions
            for layer, matrix in self.grams(tiled, reduction).items()
        }
        side = min(max(images.size_of(self._source, "style")), saved_style.LARGEST_PAINTING)
        whole = images.open_picture(self._source, side, "style", self._room)
        if whole.mode == "RGBA":  # What was erased from the painting is not to be in the file.
            whole.paste(0, mask=whole.getchannel("A").point(lambda alpha: 255 * (alpha == 0)))
        SavedStyle(grams, tiled.encoder.backbone.fingerprint(), options.pooling, whole.size, whole).write(path)


class Statistics:
    """A saved style. What it has no matrices for comes from the painting in it, which version 1 lacks."""

    def __init__(self, path: Path, side: int, room: float, options: StyleOptions, encoder: Encoder) -> None:
        self._name, self._side, self._room = f"the style {str(path)!r}", side, room
        self._saved, self.fingerprint = SavedStyle.read(path), images.digest(path)
        self._fits = (self._saved.backbone, self._saved.pooling) == (encoder.backbone.fingerprint(), options.pooling)
        self.size: Size = images.fitted(self._saved.proportions, side)
        if self._saved.painting:
            return
        if not self._fits:
            raise InputError(f"{self._name} was saved with another backbone or pooling: save it again")
        if options.colors == "match":
            raise InputError(f"colors='match' needs the painting, which {self._name} is too old to hold: save it again")
        self.grams(TiledEncoder(encoder), 1)

    @functools.cached_property
    def _painting(self) -> Painting | None:
        if not (image := self._saved.painting):
            return None
        decoding.reduce(image, image.size, self._name, self._room)
        with image:
            return Painting(image, self._side, self._room)

    def _stored(self, encoder: Encoder, layer: str, side: int) -> Tensor | None:
        matrix, channels = self._saved.grams.get(f"{side}/{layer}"), encoder.backbone.shape(layer, PROBE, PROBE)[0]
        if not self._fits or matrix is None or matrix.shape != (channels, channels) or not matrix.isfinite().all():
            return None
        return matrix[None].to(encoder.backbone.device, torch.float32)

    def grams(self, tiled: TiledEncoder, reduction: int, palette: Palette | None = None) -> Grams:
        side, layers = round(self._side / reduction), tiled.encoder.style_layers
        found = {layer: matrix for layer in layers if (matrix := self._stored(tiled.encoder, layer, side)) is not None}
        if len(found) == len(layers) and not palette:
            return found
        if self._painting:
            return self._painting.grams(tiled, reduction, palette)
        raise InputError(
            f"{self._name} has nothing for {next(layer for layer in layers if layer not in found)} with the painting at"
            f" {side} px; it was saved at {max(self._saved.proportions)} px: save it again, and it works at any size"
        )


def _proportions(source: Any, options: StyleOptions) -> Proportions:
    size = (
        SavedStyle.read(Path(source)).proportions if saved_style.is_saved(source) else images.size_of(source, "style")
    )
    return Proportions(images.describe(source, "style"), size, options.style_scale)


class StyleSet:
    """A run's styles, with the other files that all of its pictures share."""

    def __init__(self, sources: Sequence[Source], options: StyleOptions) -> None:
        if not sources:
            raise InputError("a style is needed")
        if len(sources) > MOST_STYLES:
            raise InputError(f"{len(sources)} styles are past the limit of {MOST_STYLES} for one picture")
        blend: Any = options.blend or [1 / len(sources)] * len(sources)
        if len(blend) != len(sources):
            raise InputError(f"blend needs a weight for each of the {len(sources)} styles, but has {len(blend)}")
        if len(options.mask) not in (0, 1, len(sources)):
            raise InputError(f"give one mask, or one for each of the {len(sources)} styles; got {len(options.mask)}")
        self.sources, self._blend, self._options = sources, list[float](blend), options
        # Their headers are read, so that a bad file is found before the backbone is downloaded.
        self.proportions = [_proportions(source, options) for source in sources]
        others = {"mask": options.mask, "init": [options.init] * options.has_start_picture}
        for role, source in ((role, source) for role, own in others.items() for source in own):
            images.size_of(source, "start" if role == "init" else role)
        self.digests = {role: list(map(images.digest, own)) for role, own in ({"style": sources} | others).items()}
        self.inputs = images.files_of(*sources, *options.mask, options.init, options.backbone, options.backbone_weights)
        self._opened: dict[int, list[Painting | Statistics]] = {}

    def opened(self, size: int, encoder: Encoder) -> list[Painting | Statistics]:
        """For a picture with this long side. Those of the last size are kept."""
        if size not in self._opened:
            self._opened.clear()
            side, room = self._options.style_size(size), decoding_room(self._options, encoder.backbone.device)
            check_sides(self.proportions, size, encoder.stride)
            sources: Sequence[Any] = self.sources
            self._opened[size] = [
                Statistics(Path(source), side, room, self._options, encoder)
                if saved_style.is_saved(source)
                else Painting(source, side, room)
                for source in sources
            ]
        return self._opened[size]

    def regions(self, grams: Sequence[Grams], masks: Sequence[Tensor]) -> list[Region]:
        """From each style's statistics: a region for each mask, or one with their blend."""
        pairs = list(zip(grams, self._blend, strict=True))
        if len(masks) > 1:
            return [Region(own, mask, share * len(masks)) for (own, share), mask in zip(pairs, masks, strict=True)]
        mixed = {layer: torch.stack([own[layer] * share for own, share in pairs]).sum(0) for layer in grams[0]}
        return [Region(mixed, masks[0] if masks else None)]
