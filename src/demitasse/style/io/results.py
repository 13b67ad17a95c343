"""What a run gives, after each step and at its end."""

import dataclasses
import functools
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from torch import Tensor

from demitasse._support import saving
from demitasse.style.io.canvas import Canvas
from demitasse.style.io.settings import FINISHED, Settings


@dataclass(frozen=True)
class _Picture:
    _values: Tensor = field(repr=False, compare=False)
    _canvas: Canvas = field(repr=False, compare=False)
    _inputs: tuple[Path, ...] = field(repr=False)
    _settings: Settings = field(repr=False, compare=False)

    def _exact(self) -> Tensor:
        return self._canvas.finished(self._values)

    def _image(self) -> Image.Image:
        return Image.fromarray(saving.levels(self._exact(), 8))

    @property
    def image(self) -> Image.Image:
        """The best picture so far, at the final size."""
        return self._image()

    def save(self, path: str | os.PathLike[str], replace: bool = True) -> Path:
        """Write the picture, with its settings, as PNG, JPEG, WebP or TIFF, by the name's ending. Gives the path.

        An input is never replaced. Without `replace` no file is, and a name that is taken gets a number.
        """
        output = saving.Output(
            self.image, self._settings.text(), self._canvas.dpi, self._exact, self._canvas.deep_bytes > 0
        )
        return saving.save(output, Path(path), self._inputs, replace)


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
    def of(cls, last: Step, loss: float = math.nan, path: Path | None = None) -> "Result":
        settings = dataclasses.replace(last._settings, kind=FINISHED)
        return cls(last._values, last._canvas, last._inputs, settings, loss, path)

    @functools.cached_property
    def image(self) -> Image.Image:
        return self._image()
