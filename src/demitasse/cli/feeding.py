"""Turns the files that `demitasse run` is given into a net's inputs."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demitasse._support import images
from demitasse._support.errors import InputError
from demitasse.caffe.io import resize_image
from demitasse.cli import models
from demitasse.net import limits
from demitasse.net.formats import weights
from demitasse.net.formats.weights import Array
from demitasse.net.limits import Shape


def read_array(path: Path, role: str) -> NDArray[Any]:
    try:
        array = np.load(path, mmap_mode="r")  # Mapped, so that a header cannot ask for more than the file holds.
        limits.check_blob("it", array.shape)
        return np.array(array).astype(np.float32, casting="same_kind")
    except FileNotFoundError:
        raise FileNotFoundError(f"the {role} {str(path)!r} does not exist") from None
    except (ValueError, TypeError, EOFError, AttributeError) as error:
        raise InputError(f"the {role} {str(path)!r} is not a .npy file of numbers: {error}") from None


def read_mean(text: str) -> NDArray[Any]:
    """`(channels, height, width)`."""
    if (path := Path(text)).suffix.lower() in (".npy", ".binaryproto"):
        mean = read_array(path, "mean") if path.suffix.lower() == ".npy" else weights.read_blob(path, "mean")
        return mean.reshape(-1, *mean.shape[-2:]) if mean.ndim > 1 else mean.reshape(-1, 1, 1)
    try:
        return np.array(re.split(r"\s*,\s*|\s+", text.strip()), np.float32).reshape(-1, 1, 1)
    except ValueError:
        raise InputError(f"--mean must be numbers, or a .npy or .binaryproto file; got {text!r}") from None


class Preparation(NamedTuple):
    mean: NDArray[Any]
    scale: float
    order: str
    size: str | None

    def _sides(self, image: Image.Image, usual: Shape | None) -> Shape:
        if self.size == "full" or (self.size is None and not usual):
            return image.height, image.width
        sides = (usual or ())[2:] if self.size is None else models.whole_numbers("--size", self.size)[::-1]
        if len(sides) > 2 or not min(sides):
            raise InputError(f"--size must be a width and a height, such as 300x300, or 'full'; got {self.size!r}")
        limits.check_blob("the picture", (3, sides[0], sides[-1]))
        return sides[0], sides[-1]

    def picture(self, image: Image.Image, usual: Shape | None) -> Array:
        if usual and not (len(usual) == 4 and usual[1] in (1, 3)):
            raise InputError(f"the net's input is {limits.show(usual)}, which is no picture: give a .npy file")
        pixels = np.atleast_3d(np.asarray(image.convert("L" if usual and usual[1] == 1 else "RGB")))
        x = resize_image(pixels[..., ::-1] if self.order == "bgr" else pixels, self._sides(image, usual))
        return self.normalised(x.transpose(2, 0, 1)[None])

    def normalised(self, x: NDArray[Any]) -> Array:
        if self.mean.size == 1:
            return (x - self.mean.item()) * np.float32(self.scale)
        if x.ndim != 4 or x.shape[1] != len(self.mean):
            raise InputError(f"--mean has {len(self.mean)} channels, but the input is {limits.show(x.shape)}")
        mean = resize_image(self.mean.transpose(1, 2, 0), x.shape[2:]).transpose(2, 0, 1)
        return (x - mean) * np.float32(self.scale)

    def read(self, path: Path, usual: Shape | None) -> tuple[Array, Image.Image | None]:
        """The input, and the picture if the file is one."""
        if path.suffix.lower() != ".npy":
            image = images.open_picture(path, None, "input")
            return self.picture(image, usual), image
        x = read_array(path, "input")
        return self.normalised(x[None] if usual and x.ndim == len(usual) - 1 else x), None

    def read_other(self, path: Path, usual: Shape | None) -> NDArray[Any]:
        """After a net's first input, an array is such a thing as labels or regions, and is taken as it is."""
        return read_array(path, "input") if path.suffix.lower() == ".npy" else self.read(path, usual)[0]
