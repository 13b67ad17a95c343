"""The file of a saved style: safetensors.

It has a tensor `"SIDE/LAYER"`, the Gram matrix with the painting at a long side of SIDE, for each halving of the size
that it was saved at. Its metadata are `format`, `version`, `backbone`, `pooling` and `proportions`. From version 2 it
also has the tensor `painting`, the bytes of a PNG, for all other sizes and options; and `checksum`, of its tensors.
From version 3 the metadata have `border`: the pixels of mirrored padding with which the matrices were taken.
"""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.files import replacing
from demitasse._support.images import Source
from demitasse.style.io.tensors import Size

ENDING = ".safetensors"
LARGEST_PAINTING = 4096  # Its long side in the file.
_FORMAT, _VERSION = "demitasse-style", 3


def is_saved(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(ENDING)


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].numpy().tobytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class SavedStyle:
    grams: dict[str, Tensor]
    backbone: str  # Its fingerprint.
    pooling: str
    proportions: Size
    painting: Image.Image | None
    border: int

    def write(self, path: Path) -> None:
        assert self.painting
        self.painting.save(png := io.BytesIO(), "PNG", compress_level=3)
        tensors = self.grams | {"painting": torch.frombuffer(png.getbuffer(), dtype=torch.uint8)}
        about = {
            "format": _FORMAT,
            "version": str(_VERSION),
            "checksum": _checksum(tensors),
            "border": str(self.border),
        }
        about |= {"backbone": self.backbone, "pooling": self.pooling, "proportions": "{}x{}".format(*self.proportions)}
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, about))

    @classmethod
    def _read(cls, path: Path) -> "SavedStyle | None":
        with safetensors.safe_open(path, "pt") as file:
            about = file.metadata() or {}
            if about["format"] != _FORMAT or int(about["version"]) > _VERSION:
                return None
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        width, height = map(int, about["proportions"].split("x"))
        painting = None
        if int(about["version"]) > 1:
            if about["checksum"] != _checksum(tensors):
                return None
            painting = Image.open(io.BytesIO(tensors.pop("painting").numpy().tobytes()), formats=["PNG"])
        if min(width, height) < 1 or (painting and max(painting.size) > LARGEST_PAINTING):
            return None
        return cls(tensors, about["backbone"], about["pooling"], (width, height), painting, int(about.get("border", 0)))

    @classmethod
    def read(cls, path: Path) -> "SavedStyle":
        """The painting is decoded only when it is used."""
        name = f"the style {str(path)!r}"
        if not path.is_file():
            raise FileNotFoundError(f"{name} does not exist")
        try:
            saved = cls._read(path)
        except (safetensors.SafetensorError, UnidentifiedImageError, KeyError, TypeError, ValueError):
            saved = None
        if saved is None:
            raise InputError(f"{name} is damaged, or is not a style that this version of demitasse can read")
        return saved
