"""One picture, painted from the coarsest size to the final one."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Sequence
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor

from demitasse._support import images
from demitasse._support.errors import InputError
from demitasse._support.images import Source
from demitasse.backends import pool
from demitasse.options import BACKBONES
from demitasse.style import schedule, start
from demitasse.style.checkpoint import Progress
from demitasse.style.io import canvas, tensors
from demitasse.style.io.canvas import Canvas, Proportions
from demitasse.style.io.results import Step
from demitasse.style.io.settings import Settings
from demitasse.style.io.styles import Request, StyleSet
from demitasse.style.io.tensors import Size
from demitasse.style.losses.hold import cell_means
from demitasse.style.losses.neighbors import candidates
from demitasse.style.losses.objective import Objective
from demitasse.style.losses.term import Targets
from demitasse.style.optim.lbfgs import State
from demitasse.style.schedule import Stage
from demitasse.style.stylizer import Backdrop, Stylizer
from demitasse.style.tiling.memory_plan import MemoryPlan, budget, decoding_room
from demitasse.style.tiling.ranks import Ranks
from demitasse.style.tiling.tiled_encoder import TiledEncoder


def settings_of(stylizer: Stylizer, style_set: StyleSet, content: Source | None) -> Settings:
    """What a picture of these inputs is to carry. No picture is decoded."""
    options, encoder = stylizer.options, stylizer.encoder
    inputs = {"content": [] if content is None else [images.digest(content)]} | style_set.digests
    if options.backbone not in BACKBONES:
        inputs["backbone"] = [encoder.backbone.fingerprint()]
    return Settings.of(options, stylizer.implied, inputs, stylizer.device.type)


class Pyramid:
    """It opens the pictures and checks that they fit."""

    def __init__(self, stylizer: Stylizer, style_set: StyleSet, content: Source | None, ranks: Ranks) -> None:
        self.stylizer, self.ranks = stylizer, ranks
        self._options, self._style_set = stylizer.options, style_set
        self.inputs = style_set.inputs + images.files_of(content)
        self.progress = Progress(min(ranks.gather(budget(self._options, stylizer.device))))
        self._objective: Objective | None = None
        own, stride = self._proportions(content), stylizer.encoder.stride
        side = canvas.long_side(own, self._options)
        if self._options.exact_size and min(own.size) < stride:
            raise InputError(f"size is {self._options.size}, but the smallest side is {stride} px")
        canvas.check_sides([own, *style_set.proportions], side, stride)
        size = images.fitted(own.size, side)
        # Refuses before anything large is decoded.
        least = stylizer.encoder_for(None if self._options.scales == 1 else self._later_stage(1, max(size)).shallow)
        stylizer.memory_plan(least, self.progress.budget, size, self._options.style_size(max(size)) ** 2 // 2)
        self.styles = style_set.opened(max(size), stylizer.encoder)
        if content is None and not self._options.has_start_picture and not self._options.exact_size:
            size = images.fitted(self.styles[0].size, side)  # Upright, which its header need not be.
        self.canvas = Canvas(
            content, size, self._options, stylizer.device, decoding_room(self._options, stylizer.device)
        )
        pixels = images.digest(self.canvas.photo) if self.canvas.photo else None
        self._settings = dataclasses.replace(settings_of(stylizer, style_set, content), pixels=pixels)
        shortest = min(min(picture.size) for picture in (self.canvas, *self.styles))
        first, *later = schedule.reductions(self._options.scales, max(size), shortest, stride, self.canvas.start_side)
        # Those that are not finished.
        self._stages = [Stage(first), *(self._later_stage(reduction, max(size)) for reduction in later)]
        self._check_memory()

    def _later_stage(self, reduction: int, side: int) -> Stage:
        return schedule.later_stage(reduction, side, self.stylizer.encoder.median_stride, self._options)

    def _proportions(self, content: Source | None) -> Proportions:
        """A texture has those of its start picture, or else of the first style."""
        if self._options.exact_size:
            return Proportions("the picture", self._options.exact_size)
        if content is not None or self._options.has_start_picture:
            source, role = (self._options.init, "start") if content is None else (content, "content")
            return Proportions(images.describe(source, role), images.size_of(source, role))
        return self._style_set.proportions[0]._replace(scale=1.0)

    def go_on_from(self, progress: Progress, former_defaults: dict[str, Any]) -> None:
        """In the same tiles, if they still fit."""
        if former_defaults:
            self.stylizer = self.stylizer.with_options(former_defaults)
            self._options = self.stylizer.options
            self._settings.options.update(former_defaults)
        available, self.progress = self.progress.budget, progress
        assert progress.state
        self._go_to_size_of(progress.state)
        losses = progress.state.losses if len(self._stages) == 1 else []
        if self._options.iterations and len(losses) > self._options.iterations:  # The picture has had these.
            self._settings.options["iterations"] = len(losses)
        if progress.budget < available:
            with contextlib.suppress(InputError):  # Another version may have needed less.
                self._check_memory()
                return
        progress.budget = available

    def _go_to_size_of(self, state: State) -> None:
        size = state.x.shape[3], state.x.shape[2]
        stage, *later = dropwhile(lambda stage: self.canvas.reduced(stage.reduction) != size, self._stages)
        if self.progress.held is None:
            stage = Stage(stage.reduction)
        elif not stage.shallow:  # `iterations` has been given since, so this is another loss.
            self.progress.held, self.progress.state = None, State.at(state.x, self._memory_plan(stage).history)
        self._stages = [stage, *later]

    def _check_memory(self) -> None:
        for stage in reversed(self._stages):
            self._memory_plan(stage)

    def _memory_plan(self, stage: Stage, dtype: torch.dtype | None = None) -> MemoryPlan:
        size, encoder = self.canvas.reduced(stage.reduction), self.stylizer.encoder_for(stage.shallow, dtype)
        style_pixels = max(style.size[0] * style.size[1] for style in self.styles) // stage.reduction**2
        return self.stylizer.memory_plan(encoder, self.progress.budget, size, style_pixels, self.canvas.deep_bytes)

    def _targets(self, stage: Stage, dtype: torch.dtype | None = None) -> tuple[TiledEncoder, Targets]:
        self._objective = None  # Its targets must not outlive it.
        width, height = size = self.canvas.reduced(stage.reduction)
        encoder, plan = self.stylizer.encoder_for(stage.shallow, dtype), self._memory_plan(stage, dtype)
        tiled = self.stylizer.tiled_encoder(encoder, plan, width * height, self.ranks)
        request = Request(tiled, stage.reduction, self.canvas.moments_to_match(size), candidates(self._options))
        with pool.looping(in_tiles=True):
            regions = self._style_set.regions(self.styles, request, self.canvas.mask_tensors(size))
        return tiled, Targets(height, width, self.canvas.content(size), regions, self.canvas.protected(size))

    def _new_objective(self, tiled: TiledEncoder, targets: Targets) -> Objective:
        self._objective = self.stylizer.objective(tiled, targets._replace(held=self.progress.held))
        return self._objective

    def _start(self, coarser: Tensor | None, targets: Targets, stage: Stage) -> Tensor:
        if coarser is None:
            return start.first(self.canvas.start((targets.width, targets.height)), targets, self._options)
        return start.enlarged(coarser, targets, self._options, bool(stage.shallow))

    def _backdrop(self, size: Size) -> Backdrop | None:
        cover = self.canvas.cover(size)
        photograph = None if cover is None else self.canvas.content(size)
        return None if cover is None or photograph is None else Backdrop(photograph, cover)

    def _evaluations_left(self, losses: Sequence[float]) -> int:
        """At this size."""
        return schedule.evaluations(losses, self._stages[0], self._options) - len(losses)

    def step_of(self, state: State) -> Step:
        progress, (stage, *finer) = self.progress, self._stages
        later = max(self._evaluations_left(state.losses), 0) * stage.cost
        later += sum(schedule.evaluations((), own, self._options) * own.cost for own in finer)
        done = progress.work / (progress.work + later)
        size = self.canvas.reduced(stage.reduction)
        return Step(state.x, self.canvas, self.inputs, self._settings, len(state.losses), state.losses[-1], size, done)

    def _steps_at_size(self, coarser: Tensor | None) -> Iterator[Step]:
        progress, stage = self.progress, self._stages[0]
        (tiled, targets), backdrop = self._targets(stage), self._backdrop(self.canvas.reduced(stage.reduction))
        x = progress.state.x if progress.state else self._start(coarser, targets, stage)
        if stage.shallow and not progress.state:
            progress.held = cell_means(backdrop.behind(x) if backdrop else x)
        objective = self._new_objective(tiled, targets)
        del coarser, targets
        if not progress.state:
            progress.state = State.at(x, self._memory_plan(stage).history)
        elif progress.state.losses:
            yield self.step_of(progress.state)
        del x

        def is_done(losses: Sequence[float]) -> bool:
            return self._evaluations_left(losses) <= 0

        for state in self.stylizer.solve(objective, progress.state, is_done, backdrop):
            progress.steps += 1
            progress.work += stage.cost
            yield self.step_of(state)

    def _leave_size(self) -> Tensor | None:
        """The image. The optimiser's history must not outlive its size."""
        state, self.progress.state = self.progress.state, None
        self.progress.held = None  # Only now, so that an interrupt never finds a state without it.
        del self._stages[0]
        return state.x if state else None

    def steps(self) -> Generator[Step, None, None]:
        """Run, yielding after each evaluation. A run that goes on from a checkpoint first yields where it is."""
        yield from self._steps_at_size(None)
        while len(self._stages) > 1:
            yield from self._steps_at_size(self._leave_size())

    def final_loss(self, last: Step) -> float:
        """That of the picture as it is saved, by the final size's objective, in float32."""
        self.progress.state, objective = None, self._objective
        if not objective or self.stylizer.dtype != torch.float32:
            objective = None  # Frees its targets first.
            objective = self._new_objective(*self._targets(self._stages[0], torch.float32))
        saved = tensors.as_tensor(last.image.convert("RGB"), self.canvas.size, self.stylizer.device)
        with pool.looping():
            return objective(saved).item()
