"""A style: a painting, or a file of the statistics that were taken from one.

The file is safetensors. It has a tensor `"SIDE/LAYER"`, the Gram matrix with the painting at a long side of SIDE, for
each size that a run can work at. Its metadata are `format`, `version`, `backbone`, `pooling` and `proportions`.
"""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from demitasse._support import images
from demitasse._support.errors import InputError
from demitasse._support.files import replacing
from demitasse._support.images import Source
from demitasse.options import StyleOptions
from demitasse.style.features.backbone import PROBE
from demitasse.style.features.encoder import Encoder
from demitasse.style.io import colours
from demitasse.style.io.canvas import check_side
from demitasse.style.io.colours import Palette, Size
from demitasse.style.losses.gram import style_grams
from demitasse.style.losses.term import Grams, Region
from demitasse.style.tiling.tiled_encoder import TiledEncoder

ENDING = ".safetensors"
_FORMAT, _VERSION = "demitasse-style", 1


def digest(image: Image.Image) -> str:
    return hashlib.sha256(f"{image.mode}{image.size}".encode() + image.tobytes()).hexdigest()[:16]


def _grams(painting: Image.Image, tiled: TiledEncoder, size: Size, palette: Palette | None = None) -> Grams:
    x, alpha = colours.colours_and_alpha(painting, size, tiled.encoder.backbone.device)
    return style_grams(tiled, Palette.of(painting).moved_to(palette, x) if palette else x, alpha)


class Painting:
    """Opened for one size of picture. It keeps the statistics that it has computed."""

    def __init__(self, source: Source, size: int, options: StyleOptions, encoder: Encoder) -> None:
        self._image = images.open_picture(source, options.style_size(size), "style")
        check_side(self._image.size, images.describe(source, "style"), size, encoder.stride)
        self.size, self.fingerprint = self._image.size, digest(self._image)
        self._cached_grams = functools.lru_cache(16)(functools.partial(_grams, self._image))

    def grams(self, tiled: TiledEncoder, reduction: int, palette: Palette | None = None) -> Grams:
        """With a `palette`, those of the painting in these colours."""
        size = colours.reduced(self.size, reduction)
        if palette:
            return _grams(self._image, tiled, size, palette)
        return self._cached_grams(tiled.for_pixels(size[0] * size[1]), size)

    def save(self, path: Path, tiled: TiledEncoder, options: StyleOptions) -> None:
        reductions = [1 << n for n in range((min(self.size) // tiled.encoder.stride).bit_length())]
        tensors = {
            f"{round(max(self.size) / reduction)}/{layer}": matrix[0].cpu()
            for reduction in reductions
            for layer, matrix in self.grams(tiled, reduction).items()
        }
        about = {"backbone": tiled.encoder.backbone.fingerprint(), "pooling": options.pooling}
        about |= {"format": _FORMAT, "version": str(_VERSION), "proportions": "{}x{}".format(*self.size)}
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, about))


class Statistics:
    def __init__(self, path: Path, size: int, options: StyleOptions, encoder: Encoder) -> None:
        self._name, self._side = f"the style {str(path)!r}", options.style_size(size)
        about = self._read(path)
        if about["backbone"] != encoder.backbone.fingerprint() or about["pooling"] != options.pooling:
            raise InputError(
                f"{self._name} was saved with another backbone or pooling: save it again with these options"
            )
        if options.colors == "match":
            raise InputError(f"colors='match' needs the painting itself, not {self._name}")
        self.size: Size = images.fitted(self._proportions, self._side)
        self.grams(TiledEncoder(encoder), 1)

    def _read(self, path: Path) -> dict[str, str]:
        if not path.is_file():
            raise FileNotFoundError(f"{self._name} does not exist")
        try:
            with safetensors.safe_open(path, "pt") as file:
                about = file.metadata() or {}
                is_ours = about["format"] == _FORMAT and int(about["version"]) <= _VERSION
                self._tensors = {key: file.get_tensor(key).float() for key in file.keys()} if is_ours else {}  # noqa: SIM118
            width, height = map(int, about["proportions"].split("x"))
            self._proportions, about = (width, height), {key: about[key] for key in ("backbone", "pooling")}
        except (safetensors.SafetensorError, KeyError, ValueError):
            is_ours = False
        if not is_ours:
            raise InputError(f"{self._name} is damaged, or is not a style that this version of demitasse can read")
        self.fingerprint = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        return about

    def grams(self, tiled: TiledEncoder, reduction: int, palette: Palette | None = None) -> Grams:
        side, found, backbone = round(self._side / reduction), {}, tiled.encoder.backbone
        for layer in tiled.encoder.style_layers:
            matrix, channels = self._tensors.get(f"{side}/{layer}"), backbone.shape(layer, PROBE, PROBE)[0]
            if matrix is None or matrix.shape != (channels, channels) or not matrix.isfinite().all():
                raise InputError(
                    f"{self._name} has nothing for {layer} with the painting at {side} px; it was saved at"
                    f" {max(self._proportions)} px: save it again with this size, style_scale and style_layers"
                )
            found[layer] = matrix[None].to(backbone.device)
        return found


def is_statistics(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(ENDING)


def _open_all(
    sources: Sequence[Source], options: StyleOptions, size: int, encoder: Encoder
) -> list[Painting | Statistics]:
    return [
        Statistics(Path(source), size, options, encoder)
        if isinstance(source, str | os.PathLike) and is_statistics(source)
        else Painting(source, size, options, encoder)
        for source in sources
    ]


class StyleSet:
    """A run's styles. `opened(size, encoder)` gives them for a picture with that long side."""

    def __init__(self, sources: Sequence[Source], options: StyleOptions) -> None:
        if not sources:
            raise InputError("a style is needed")
        blend: Any = options.blend or [1 / len(sources)] * len(sources)
        if len(blend) != len(sources):
            raise InputError(f"blend needs a weight for each of the {len(sources)} styles, but has {len(blend)}")
        if len(options.mask) not in (0, 1, len(sources)):
            raise InputError(f"give one mask, or one for each of the {len(sources)} styles; got {len(options.mask)}")
        for source in sources:
            if not is_statistics(source):
                images.size_of(source, "style")  # A bad file is found before the backbone is downloaded.
        self.sources, self._blend = sources, list[float](blend)
        self.inputs = images.files_of(*sources, *options.mask, options.init, options.backbone, options.backbone_weights)
        self.opened = functools.lru_cache(1)(functools.partial(_open_all, sources, options))

    def regions(self, grams: Sequence[Grams], masks: Sequence[Tensor]) -> list[Region]:
        """From each style's statistics: a region for each mask, or one with their blend."""
        pairs = list(zip(grams, self._blend, strict=True))
        if len(masks) > 1:
            return [Region(own, mask, share * len(masks)) for (own, share), mask in zip(pairs, masks, strict=True)]
        mixed = {layer: torch.stack([own[layer] * share for own, share in pairs]).sum(0) for layer in grams[0]}
        return [Region(mixed, masks[0] if masks else None)]
