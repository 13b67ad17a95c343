"""A style: a painting, or the statistics that were saved from one."""

import functools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from demitasse._support import decoding, images
from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse.backends.pool import CPU
from demitasse.options import StyleOptions
from demitasse.style import colours
from demitasse.style.colours import Moments
from demitasse.style.features.encoder import Encoder
from demitasse.style.io import saved_style, tensors
from demitasse.style.io.canvas import Proportions, check_sides
from demitasse.style.io.saved_style import SavedStyle
from demitasse.style.io.tensors import Size
from demitasse.style.losses import hypercolumns
from demitasse.style.losses.gram import style_grams
from demitasse.style.losses.term import Region
from demitasse.style.tiling.memory_plan import decoding_room
from demitasse.style.tiling.tiled_encoder import TiledEncoder

MOST_STYLES = 500  # In one picture. A JPEG has room for the digests of not many more.
_RENEW = "Save the style again from the painting"
_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """What a run wants of a style at one size."""

    tiled: TiledEncoder
    reduction: int = 1
    moments: Moments | None = None  # To recolour the painting with.
    hypercolumns: int = 0  # How many to sample.


def _region(painting: Image.Image, request: Request) -> Region:
    tiled, size = request.tiled, tensors.reduced(painting.size, request.reduction)
    x, alpha = tensors.colours_and_alpha(painting, size, tiled.encoder.backbone.device)
    x = Moments.of(x, alpha).moved_to(request.moments, x) if request.moments else x
    region = Region(style_grams(tiled, x, alpha), colours=colours.sample(x, alpha))
    if request.hypercolumns and len(sampled := hypercolumns.sample(tiled, x, alpha, request.hypercolumns)):
        return region._replace(hypercolumns=sampled)
    return region


def _blended(own: Sequence[Region], shares: Sequence[float]) -> Region:
    """Its samples have rows of each style by its share. It has no colours if one of the styles lacks them."""
    pairs = [(region, share) for region, share in zip(own, shares, strict=True) if share]
    if len(pairs) == 1:
        return pairs[0][0]
    grams = {layer: torch.stack([r.grams[layer] * share for r, share in pairs]).sum(0) for layer in own[0].grams}
    samples = [colours.thinned(r.colours, share) for r, share in pairs if r.colours is not None]
    vectors = [region.hypercolumns for region, _ in pairs if region.hypercolumns is not None]
    return Region(
        grams,
        colours=torch.cat(samples) if len(samples) == len(pairs) else None,
        hypercolumns=torch.cat(vectors) if vectors else None,
    )


class Painting:
    """Opened at one long side. It keeps the statistics that it has computed."""

    def __init__(self, source: Source, side: int, room: float) -> None:
        self._source, self._room = source, room
        self._image = images.open_picture(source, side, "style", room)
        self.size, self.fingerprint = self._image.size, images.digest(self._image)
        self._cached_region = functools.lru_cache(16)(functools.partial(_region, self._image))

    def region(self, request: Request) -> Region:
        tiled = request.tiled.for_painting(math.prod(tensors.reduced(self.size, request.reduction)))
        request = request._replace(tiled=tiled)
        is_kept = not (
            request.moments or request.hypercolumns
        )  # The one differs for each photograph; the other is large.
        return self._cached_region(request) if is_kept else _region(self._image, request)

    def colours(self, reduction: int) -> Tensor | None:
        return colours.sample(*tensors.colours_and_alpha(self._image, tensors.reduced(self.size, reduction), CPU))

    def save(self, path: Path, tiled: TiledEncoder, options: StyleOptions) -> None:
        reductions = [1 << n for n in range((min(self.size) // tiled.encoder.stride).bit_length())]
        grams = {
            f"{round(max(self.size) / reduction)}/{layer}": matrix[0].cpu()
            for reduction in reductions
            for layer, matrix in self.region(Request(tiled, reduction)).grams.items()
        }
        side = min(max(images.size_of(self._source, "style")), saved_style.LARGEST_PAINTING)
        whole = images.open_picture(self._source, side, "style", self._room)
        if whole.mode == "RGBA":  # What was erased from the painting is not to be in the file.
            whole.paste(0, mask=whole.getchannel("A").point(lambda alpha: 255 * (alpha == 0)))
        backbone = tiled.encoder.backbone.fingerprint()
        SavedStyle(grams, backbone, options.pooling, whole.size, whole, tiled.tiling.border).write(path)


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
            raise InputError(f"{self._name} was saved with another backbone or pooling. {_RENEW}")
        if options.colors == "match":
            raise InputError(f"colors='match' needs the painting, which {self._name} is too old to hold. {_RENEW}")
        self.region(Request(TiledEncoder(encoder)))
        if options.palette_weight or options.method == "neighbors":
            lacking = "palette or neighbors" if options.method == "neighbors" else "palette"
            _log.info(f"Painting with no {lacking} term, which {self._name} is too old for. {_RENEW} to have it")

    @functools.cached_property
    def _painting(self) -> Painting | None:
        if not (image := self._saved.painting):
            return None
        decoding.reduce(image, image.size, self._name, self._room)
        with image:
            return Painting(image, self._side, self._room)

    def _stored(self, encoder: Encoder, layer: str, side: int) -> Tensor | None:
        matrix, channels = self._saved.grams.get(f"{side}/{layer}"), encoder.channels[layer]
        if not self._fits or matrix is None or matrix.shape != (channels, channels) or not matrix.isfinite().all():
            return None
        return matrix[None].to(encoder.backbone.device, torch.float32)

    def region(self, request: Request) -> Region:
        tiled, side = request.tiled, round(self._side / request.reduction)
        layers = tiled.encoder.style_layers
        found = {layer: matrix for layer in layers if (matrix := self._stored(tiled.encoder, layer, side)) is not None}
        if self._painting:
            is_plain = not (request.moments or request.hypercolumns) and tiled.tiling.border == self._saved.border
            # The matrices are float32's. In another precision, the painting itself would give another picture.
            is_plain &= tiled.encoder.backbone.precision == torch.float32
            if is_plain and len(found) == len(layers):
                return Region(found, colours=self._painting.colours(request.reduction))
            return self._painting.region(request)
        if len(found) == len(layers):
            return Region(found)
        saved = sorted({key.partition("/")[2] for key in self._saved.grams})
        raise InputError(
            f"{self._name} has nothing for {next(layer for layer in layers if layer not in found)} with the painting at"
            f" {side} px; it was saved at {max(self._saved.proportions)} px, for {', '.join(saved)}. {_RENEW},"
            " and it works with any options"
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
        others = {
            "mask": options.mask,
            "protect": options.protect,
            "init": [options.init] * options.has_start_picture,
        }
        for role, source in ((role, source) for role, own in others.items() for source in own):
            images.size_of(source, "start" if role == "init" else role)
        self.digests = {role: list(map(images.digest, own)) for role, own in ({"style": sources} | others).items()}
        self.inputs = images.files_of(
            *sources, *options.mask, *options.protect, options.init, options.backbone, options.backbone_weights
        )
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

    def regions(
        self, styles: Sequence[Painting | Statistics], request: Request, masks: Sequence[Tensor]
    ) -> list[Region]:
        """A region for each mask, or one with the blend of the `styles`, which were `opened`."""
        own = [
            style.region(request._replace(hypercolumns=math.ceil(request.hypercolumns * share)))
            for style, share in zip(styles, self._blend, strict=True)
        ]
        if len(masks) > 1:
            return [
                region._replace(mask=mask, weight=share * len(masks))
                for region, share, mask in zip(own, self._blend, masks, strict=True)
            ]
        return [_blended(own, self._blend)._replace(mask=masks[0] if masks else None)]
