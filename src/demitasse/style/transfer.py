"""One run of style transfer, from size to size."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import torch
from torch import Tensor

from demitasse import pictures
from demitasse.backends import pool
from demitasse.options import StyleOptions
from demitasse.pictures import Source
from demitasse.style import canvas, colours, hardware, saving, schedule, styles
from demitasse.style.canvas import Canvas
from demitasse.style.checkpoint import Position, Run
from demitasse.style.colours import Palette, Size
from demitasse.style.objective import Objective, Region, Work
from demitasse.style.optimiser import Evaluate, State, minimise
from demitasse.style.ranks import Ranks
from demitasse.style.records import Records
from demitasse.style.results import Result, Step
from demitasse.style.studio import Studio
from demitasse.style.tiles import Tiling

# The options that leave the picture as it is, or that count through what they name.
_INCIDENTAL = ("device", "max_memory", "resume", "checkpoint_every", "save_every", "backbone_weights")


class Transfer:
    """Checks and opens all that a run needs."""

    def __init__(self, studio: Studio, content: Source | None, ranks: Ranks) -> None:
        self._studio, self._options, self._ranks = studio, studio.options, ranks
        self._inputs = studio.inputs + pictures.files_of(content)
        self._position = Position(min(ranks.gather(hardware.budget(self._options, studio.device))))
        size = self._size(content)
        self._room(size, self._options.style_size(max(size)) ** 2 // 2)  # Refuses before anything large is decoded.
        self._styles = studio.styles(max(size))
        self._canvas = Canvas(content, size, self._options, studio.device)
        canvas.check_side(self._canvas.size, pictures.describe(content, "content"), max(size), studio.encoder.stride)
        shortest = min(min(picture.size) for picture in (self._canvas, *self._styles))
        self._reductions = schedule.reductions(
            self._options.scales, max(size), shortest, studio.encoder.stride, self._canvas.start_side
        )
        self._work(1, studio.dtype)

    def _size(self, content: Source | None) -> Size:
        """A texture has the proportions of its start picture, or else of the first style."""
        options, first = self._options, self._studio.sources[0]
        if content is not None or options.has_start_picture:
            source, role = (options.init, "start") if content is None else (content, "content")
            return pictures.fitted(pictures.size_of(source, role), canvas.long_side(source, role, options))
        if options.size == "full" and styles.is_statistics(first):
            raise ValueError("size 'full' needs a picture to take the size from")
        side = canvas.long_side(first, "style", options)
        return pictures.fitted(self._studio.styles(side)[0].size, side)

    def _room(self, size: Size, style_pixels: int, dtype: torch.dtype | None = None) -> hardware.Room:
        encoder = self._studio.encoder.as_type(dtype or self._studio.dtype)
        return hardware.room(self._position.budget, size[0] * size[1], encoder, self._options, style_pixels)

    def _work(self, reduction: int, dtype: torch.dtype) -> tuple[Work, int]:
        """How to encode at one size, and how long a history there is room for."""
        style_pixels = max(style.size[0] * style.size[1] for style in self._styles) // reduction**2
        room, encoder = self._room(self._canvas.reduced(reduction), style_pixels, dtype), self._studio.encoder
        tiling = Tiling(encoder.stride, encoder.margin, room.tile_pixels, self._ranks.number)
        return Work(encoder.as_type(dtype), tiling, self._ranks), room.history

    def _regions(self, work: Work, reduction: int) -> list[Region]:
        photo, blend = self._canvas.photo, self._studio.blend
        palette = Palette.of(photo) if photo and self._options.colors == "match" else None
        grams = [style.grams(work, reduction, palette) for style in self._styles]
        masks = self._canvas.mask_tensors(self._canvas.reduced(reduction))
        if len(masks) > 1:
            return [Region(own, mask, share * len(masks)) for own, mask, share in zip(grams, masks, blend, strict=True)]
        mixed = {
            layer: torch.stack([g[layer] * share for g, share in zip(grams, blend, strict=True)]).sum(0)
            for layer in grams[0]
        }
        return [Region(mixed, masks[0] if masks else None)]

    def _objective_at(self, work: Work, reduction: int) -> Objective:
        (width, height), device = (size := self._canvas.reduced(reduction)), self._studio.device
        with pool.looping(in_tiles=True):
            regions, like = self._regions(work, reduction), torch.zeros((), device=device).expand(1, 3, height, width)
        with pool.looping(in_tiles=True):
            return Objective(work, like, self._canvas.content(size), regions, self._options)

    def _evaluator(self, work: Work, size: Size) -> Evaluate:
        cover = self._canvas.cover(size)
        photo = None if cover is None else self._canvas.content(size)

        def evaluate(paint: Tensor) -> tuple[Tensor, Tensor]:
            self._ranks.follow(paint)
            is_cut = size[0] * size[1] > work.tiling.most_pixels
            # Tiles give their memory back after each evaluation, as the optimiser needs it.
            with pool.looping(in_tiles=True) if is_cut else contextlib.nullcontext():
                if cover is None or photo is None:
                    return self._objective.with_gradient(paint)
                loss, gradient = self._objective.with_gradient(torch.lerp(photo, paint, cover))
                return loss, gradient.mul_(cover)

        return evaluate

    def _step(self, state: State) -> tuple[Step, bool]:
        """The latest step, and whether it is the last at its size."""
        position, iterations, done = self._position, self._options.iterations, len(state.losses)
        reduction, *finer = self._reductions[position.scale :]
        left = schedule.evaluations(state.losses, reduction == 1, iterations) - done
        later = left / reduction**2 + sum(schedule.evaluations((), r == 1, iterations) / r**2 for r in finer)
        about = done, state.losses[-1], self._canvas.reduced(reduction), position.work / (position.work + later)
        return Step(state.x, self._canvas, self._inputs, *about), left <= 0

    def _steps_at(self, reduction: int, is_resumed: bool) -> Iterator[Step]:
        """The state is that of the size before, if any, unless it `is_resumed`."""
        position, size = self._position, self._canvas.reduced(reduction)
        paint = None if is_resumed or not position.state else position.state.x
        position.state = position.state if is_resumed else None  # Its history must not outlive it.
        vars(self).pop("_objective", None)
        work, history = self._work(reduction, self._studio.dtype)
        self._objective, is_done = self._objective_at(work, reduction), False
        if position.state:
            step, is_done = self._step(position.state)
            yield step
        else:
            position.state = State.at(
                self._canvas.start(size) if paint is None else colours.resized(paint, size), history
            )
        del paint
        with pool.looping():
            for state in () if is_done else minimise(self._evaluator(work, size), position.state):
                position.steps, position.work = position.steps + 1, position.work + 1 / reduction**2
                step, is_done = self._step(state)
                yield step
                if is_done:
                    break

    def steps(self) -> Generator[Step, None, None]:
        """Run, yielding after each evaluation. A run that goes on from a checkpoint first yields where it is."""
        first = self._position.scale
        for scale in range(first, len(self._reductions)):
            self._position.scale = scale
            yield from self._steps_at(self._reductions[scale], scale == first)

    def _description(self) -> Run:
        """All that the picture depends on, but for rounding."""
        own, options = self._canvas, self._options
        run = {f.name: getattr(options, f.name) for f in dataclasses.fields(options) if f.name not in _INCIDENTAL}
        run |= {"size": own.size, "backbone": self._studio.encoder.backbone.fingerprint()}
        run |= {
            "content": own.photo and styles.digest(own.photo),
            "style": [style.fingerprint for style in self._styles],
        }
        run |= {"mask": list(map(styles.digest, own.masks))}
        run |= {"init": styles.digest(own.start_picture) if own.start_picture else options.init}
        # Defaults are left out, so that an option that is added later does not change the description.
        usual = vars(StyleOptions())
        return {name: repr(value) for name, value in run.items() if name not in usual or value != usual[name]}

    def _resume(self, records: Records | None) -> None:
        if earlier := self._ranks.gather(records and records.earlier())[0]:
            budget, self._position = self._position.budget, Position.of(earlier, self._studio.device)
            self._position.budget = min(budget, self._position.budget)  # The same tiles, if they still fit.

    def _loss(self, step: Step) -> float:
        self._position.state = None
        if self._studio.dtype != torch.float32:
            del self._objective
            self._objective = self._objective_at(self._work(1, torch.float32)[0], 1)
        with pool.looping():
            x = colours.as_tensor(step.image.convert("RGB"), self._canvas.size, self._studio.device)
            return self._objective(x).item()

    def run(self, output: Path | None, on_step: Callable[[Step], object] | None, replaces: bool = True) -> Result:
        """Unless it `replaces` the output, a name that is taken gets a number."""
        writes = output if self._ranks.own == 0 else None
        frames = writes and (writes if replaces else saving.free_name(writes))
        records = Records(writes, self._description(), self._options, frames) if writes and frames else None
        self._resume(records)
        try:
            with contextlib.closing(self.steps()) as steps:
                for step in steps:
                    if records:
                        records.note(self._position, step)
                    if on_step:
                        on_step(step)
        except (KeyboardInterrupt, ConnectionError):
            if records and (state := self._position.state) and state.losses and state.is_whole:
                records.keep(self._position, self._step(state)[0])
            raise
        if writes and replaces:
            step.save(writes)
        path = saving.save_as_new(step.save, writes) if writes and not replaces else writes
        if records:
            records.clear()
        return Result(step._paint, self._canvas, self._inputs, self._loss(step), path)
