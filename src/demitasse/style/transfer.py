"""A whole run of style transfer."""

import inspect
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from demitasse import pictures
from demitasse.backends import pool
from demitasse.options import StyleOptions
from demitasse.pictures import Source
from demitasse.style import hardware, saving, schedule, weights
from demitasse.style.backbone import VGG
from demitasse.style.objective import Objective
from demitasse.style.optimiser import State, minimise


@dataclass(frozen=True)
class Step:
    """The state of a run after one evaluation of the loss and its gradient."""

    iteration: int  # At this size, from 1.
    loss: float  # The best at this size.
    size: tuple[int, int]  # The width and height being worked on.
    progress: float  # An estimate of the share of the whole run that is done.
    _x: Tensor = field(repr=False)
    _content: Image.Image = field(repr=False)

    @property
    def image(self) -> Image.Image:
        """The best picture so far, at the final size."""
        levels = (_resized(self._x, self._content.size)[0] * 255).round().byte()
        image = Image.fromarray(levels.permute(1, 2, 0).cpu().numpy())
        if self._content.mode == "RGBA":
            image.putalpha(self._content.getchannel("A"))
        return image


@dataclass(frozen=True)
class Result:
    image: Image.Image
    loss: float  # The objective's value for `image`, computed in float32.
    _inputs: tuple[Path, ...] = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as PNG, JPEG, WebP or TIFF, by the name's ending. An input is never replaced."""
        saving.save(self.image, Path(path), self._inputs)


def _resized(x: Tensor, size: tuple[int, int]) -> Tensor:
    if (x.shape[3], x.shape[2]) == size:
        return x
    return F.interpolate(x.cpu(), size[::-1], mode="bicubic", antialias=True).clamp(0, 1).to(x.device).contiguous()


def _tensors(image: Image.Image, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """The colours and the alpha. Hidden colours become the mean of the visible ones."""
    values = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].contiguous().to(device, torch.float32) / 255
    if image.mode == "RGB":
        return values, None
    colours, alpha = values[:, :3], values[:, 3:]
    mean = (colours * alpha).sum((2, 3), keepdim=True) / alpha.sum().clamp(min=1e-30)
    return torch.where(alpha > 0, colours, mean), alpha


def _open(source: Source, long_side: int, role: str, options: StyleOptions) -> Image.Image:
    image = pictures.open_picture(source, long_side, role)
    if min(image.size) < VGG.stride:
        least = math.ceil(options.size * VGG.stride / max(min(image.size) - 0.5, 0.5))
        raise ValueError(
            f"{pictures.describe(source, role)} would be {image.width}×{image.height} at size {options.size}, but the"
            f" smallest side is {VGG.stride} px: use a size of {least} or more"
        )
    return image


class Transfer:
    """Checks and loads all that a run needs."""

    def __init__(self, content: Source, style: Source, options: StyleOptions, device: torch.device) -> None:
        self._options, self._inputs = options, pictures.files_of(content, style, options.backbone)
        self._content = _open(content, options.size, "content", options)
        self._style = _open(style, options.style_size, "style", options)
        self._reductions = schedule.reductions(options, min(*self._content.size, *self._style.size), VGG.stride)
        hardware.check_memory(options, device, math.prod(self._content.size), math.prod(self._style.size))
        self._backbone = VGG(
            weights.load(options.backbone, options.preprocess), options.preprocess, device, options.backbone
        )
        self._dtype = hardware.choose_type(options, device)

    def _reduced(self, image: Image.Image, reduction: int) -> tuple[Tensor, Tensor | None]:
        size = round(image.width / reduction), round(image.height / reduction)
        return _tensors(image.resize(size, Image.Resampling.LANCZOS), self._backbone.device)

    def _objective_at(self, reduction: int, backbone: VGG) -> tuple[Objective, Tensor]:
        """The objective at one size, and the content at that size."""
        content, style = self._reduced(self._content, reduction)[0], self._reduced(self._style, reduction)
        return Objective(backbone, content, *style, self._options), content

    def _start(self, content: Tensor) -> Tensor:
        # Less than half a level of noise: a flat area has the same gradient everywhere, and would stay flat.
        noise = torch.rand(content.shape, generator=torch.Generator().manual_seed(self._options.seed)) - 0.5
        return (content + noise.to(content.device) / 256).clamp(0, 1)

    def steps(self) -> Iterator[Step]:
        """Run, yielding after each evaluation."""
        x, work, iterations = None, 0.0, self._options.iterations
        for n, reduction in enumerate(self._reductions):
            self._objective, content = self._objective_at(reduction, self._backbone.as_type(self._dtype))
            size, final = (content.shape[3], content.shape[2]), reduction == 1
            later = sum(schedule.evaluations((), r == 1, iterations) / r**2 for r in self._reductions[n + 1 :])
            start = self._start(content) if x is None else _resized(x, size)
            with pool.looping():
                for state in minimise(self._objective.with_gradient, State.at(start)):
                    x, done, work = state.x, len(state.losses), work + 1 / reduction**2
                    left = schedule.evaluations(state.losses, final, iterations) - done
                    progress = work / (work + left / reduction**2 + later)
                    yield Step(done, state.losses[-1], size, progress, x, self._content)
                    if left <= 0:
                        break

    def result(self, last: Step) -> Result:
        image = last.image
        objective = self._objective if self._dtype == torch.float32 else self._objective_at(1, self._backbone)[0]
        return Result(image, objective(_tensors(image.convert("RGB"), self._backbone.device)[0]).item(), self._inputs)


def stylize(
    content: Source, style: Source, *values: Any, on_step: Callable[[Step], object] | None = None, **options: Any
) -> Result:
    """Paint `content` in the manner of `style`. Each is a path, a PIL image, or an array of shape `(H, W[, C])`.

    The options are the fields of `demitasse.options.StyleOptions`, and `on_step` gets a `Step` after each evaluation.
    """
    settings = StyleOptions(*values, **options)
    if on_step is not None and not callable(on_step):
        raise TypeError(f"on_step must be a function, got {on_step!r}")
    device = hardware.choose_device(settings)
    with hardware.repeatable(device):
        transfer = Transfer(content, style, settings, device)
        for step in transfer.steps():
            if on_step:
                on_step(step)
        return transfer.result(step)


def _spell_out_options() -> None:
    """Show the options in `help(stylize)` and to editors that inspect it."""
    own, options = inspect.signature(stylize), inspect.signature(StyleOptions).parameters.values()
    content, style, _, on_step, _ = own.parameters.values()
    vars(stylize)["__signature__"] = own.replace(parameters=[content, style, *options, on_step])


_spell_out_options()
