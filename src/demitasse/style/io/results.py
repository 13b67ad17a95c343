"""What a run gives, after each step and at its end."""

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from torch import Tensor

from demitasse._support import saving
from demitasse.style.io.canvas import Canvas


@dataclass(frozen=True)
class _Picture:
    _values: Tensor = field(repr=False, compare=False)
    _canvas: Canvas = field(repr=False, compare=False)
    _inputs: tuple[Path, ...] = field(repr=False)

    def _image(self) -> Image.Image:
        image = Image.fromarray(saving.levels(self._canvas.finished(self._values), 8))
        if alpha := self._canvas.alpha:
            image.putalpha(alpha)
        return image

    @property
    def image(self) -> Image.Image:
        """The best picture so far, at the final size."""
        return self._image()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as PNG, JPEG, WebP or 16-bit TIFF, by the name's ending. An input is never replaced."""
        saving.save(self.image, Path(path), self._inputs, lambda: self._canvas.finished(self._values))


@dataclass(frozen=True)
class Step(_Picture):
    """The state of a run after one evaluation of the loss and its gradient."""

    iteration: int  # At this size, from 1.
    loss: float  # The best at this size.
    size: tuple[int, int]  # The width and height being worked on.
    progress: float  # An estimate of the share of the whole run that is done.


@dataclass(frozen=True)
class Result(_Picture):
    loss: float  # The objective's value for `image`, computed in float32.
    path: Path | None = None  # Where the run saved it.

    @classmethod
    def of(cls, last: Step, loss: float, path: Path | None) -> "Result":
        return cls(last._values, last._canvas, last._inputs, loss, path)

    @functools.cached_property
    def image(self) -> Image.Image:
        return self._image()
