"""A style: a painting, or a file of the statistics that were taken from one.

The file is safetensors. It has a tensor `"SIDE/LAYER"`, the Gram matrix with the painting at a long side of SIDE, for
each size that a run can work at. Its metadata are `format`, `version`, `backbone`, `pooling` and `proportions`.
"""

import hashlib
import os
from pathlib import Path

import safetensors
import safetensors.torch
from PIL import Image

from demitasse import pictures
from demitasse.files import replacing
from demitasse.options import StyleOptions
from demitasse.pictures import Source
from demitasse.style import colours
from demitasse.style.canvas import check_side
from demitasse.style.colours import Palette, Size
from demitasse.style.encoder import Encoder
from demitasse.style.objective import Grams, Work, style_grams

ENDING = ".safetensors"
_FORMAT, _VERSION = "demitasse-style", 1


def digest(image: Image.Image) -> str:
    return hashlib.sha256(f"{image.mode}{image.size}".encode() + image.tobytes()).hexdigest()[:16]


class Painting:
    """Opened for one size of picture. It keeps the statistics that it has computed."""

    def __init__(self, source: Source, size: int, options: StyleOptions, encoder: Encoder) -> None:
        self._image = pictures.open_picture(source, options.style_size(size), "style")
        check_side(self._image.size, pictures.describe(source, "style"), size, encoder.stride)
        self.size, self.fingerprint = self._image.size, digest(self._image)
        self._known: dict[object, Grams] = {}

    def grams(self, work: Work, reduction: int, palette: Palette | None = None) -> Grams:
        """With a `palette`, those of the painting in these colours."""
        size = colours.reduced(self.size, reduction)
        key = reduction, work.encoder.backbone.dtype, tuple(work.tiling.tiles(size[1], size[0]))
        if palette or key not in self._known:
            x, alpha = colours.colours_and_alpha(self._image, size, work.encoder.backbone.device)
            if palette:
                return style_grams(work, Palette.of(self._image).moved_to(palette, x), alpha)
            self._known[key] = style_grams(work, x, alpha)
        return self._known[key]

    def save(self, path: Path, work: Work, options: StyleOptions) -> None:
        reductions = [1 << n for n in range((min(self.size) // work.encoder.stride).bit_length())]
        tensors = {
            f"{round(max(self.size) / reduction)}/{layer}": matrix[0].cpu()
            for reduction in reductions
            for layer, matrix in self.grams(work, reduction).items()
        }
        about = {"backbone": work.encoder.backbone.fingerprint(), "pooling": options.pooling}
        about |= {"format": _FORMAT, "version": str(_VERSION), "proportions": "{}x{}".format(*self.size)}
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, about))


class Statistics:
    def __init__(self, path: Path, size: int, options: StyleOptions, encoder: Encoder) -> None:
        self._name, self._side = f"the style {str(path)!r}", options.style_size(size)
        about = self._read(path)
        if about["backbone"] != encoder.backbone.fingerprint() or about["pooling"] != options.pooling:
            raise ValueError(
                f"{self._name} was saved with another backbone or pooling: save it again with these options"
            )
        if options.colors == "match":
            raise ValueError(f"colors='match' needs the painting itself, not {self._name}")
        self.size: Size = pictures.fitted(self._proportions, self._side)
        self.grams(Work(encoder), 1)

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
            raise ValueError(f"{self._name} is damaged, or is not a style that this version of demitasse can read")
        self.fingerprint = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        return about

    def grams(self, work: Work, reduction: int, palette: Palette | None = None) -> Grams:
        side, found, backbone = round(self._side / reduction), {}, work.encoder.backbone
        for layer in work.encoder.style_layers:
            matrix, channels = self._tensors.get(f"{side}/{layer}"), backbone.shape(layer, 512, 512)[0]
            if matrix is None or matrix.shape != (channels, channels) or not matrix.isfinite().all():
                raise ValueError(
                    f"{self._name} has nothing for {layer} with the painting at {side} px; it was saved at"
                    f" {max(self._proportions)} px: save it again with this size, style_scale and style_layers"
                )
            found[layer] = matrix[None].to(backbone.device)
        return found


def is_statistics(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(ENDING)


def open_style(source: Source, size: int, options: StyleOptions, encoder: Encoder) -> Painting | Statistics:
    if isinstance(source, str | os.PathLike) and is_statistics(source):
        return Statistics(Path(source), size, options, encoder)
    return Painting(source, size, options, encoder)
