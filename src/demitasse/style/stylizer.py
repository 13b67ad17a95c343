"""Style transfer on tensors. Files, checkpoints and progress are its callers' business."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse.backends import pool
from demitasse.options import StyleOptions
from demitasse.style.device import choose_type
from demitasse.style.features.backbone import Backbone
from demitasse.style.features.encoder import Encoder, layers_of
from demitasse.style.losses.objective import Objective, tiling_of, total_cost
from demitasse.style.losses.term import Targets
from demitasse.style.optim.lbfgs import State, minimise
from demitasse.style.schedule import Shallow
from demitasse.style.tiling.memory_plan import MemoryPlan, plan_memory
from demitasse.style.tiling.ranks import Ranks
from demitasse.style.tiling.tiled_encoder import TiledEncoder


class Backdrop(NamedTuple):
    """What shows where an image does not: the objective sees both."""

    photograph: Tensor
    cover: Tensor

    def behind(self, image: Tensor) -> Tensor:
        return torch.lerp(self.photograph, image, self.cover)


def _evaluate(objective: Objective, backdrop: Backdrop | None, image: Tensor) -> tuple[Tensor, Tensor]:
    objective.ranks.follow(image)
    # Tiles give their memory back after each evaluation, as the optimiser needs it.
    with pool.looping(in_tiles=True) if objective.is_cut else contextlib.nullcontext():
        if backdrop is None:
            return objective.with_gradient(image)
        loss, gradient = objective.with_gradient(backdrop.behind(image))
        return loss, gradient.mul_(backdrop.cover)


class Stylizer:
    """Any number of images can share one. It keeps the backbone's packed weights for as long as their size stays."""

    def __init__(self, encoder: Encoder, options: StyleOptions, dtype: torch.dtype) -> None:
        self.encoder, self.options = encoder, options
        self.dtype, self.device = dtype, encoder.backbone.device
        self._in_type = functools.cache(encoder.as_type)
        self._up_to = functools.cache(Encoder.up_to)  # A painting knows its statistics by their encoder.
        self._packed: tuple[Backbone, int] = encoder.backbone, 0  # Which has packed its weights, for how many pixels.

    def with_options(self, changes: dict[str, Any]) -> "Stylizer":
        """On the same backbone."""
        options = dataclasses.replace(self.options, **changes)
        return Stylizer(Encoder.of(self.encoder.backbone, options), options, self.dtype)

    @property
    def implied(self) -> dict[str, Any]:
        """What the defaults come to here, of the options that leave the choice to the run."""
        usual = StyleOptions()
        content, style = layers_of(usual)
        precision = str(choose_type(usual, self.device)).removeprefix("torch.")
        return {"content_layers": content, "style_layers": style, "precision": precision}

    def encoder_for(self, shallow: Shallow | None = None, dtype: torch.dtype | None = None) -> Encoder:
        """By default with all layers, and in the run's precision."""
        encoder = self._in_type(dtype or self.dtype)
        return self._up_to(encoder, shallow.stride) if shallow else encoder

    def memory_plan(
        self, encoder: Encoder, budget: float, size: tuple[int, int], style_pixels: int, held: int = 0
    ) -> MemoryPlan:
        """Raises for an image that does not fit. `held` is the bytes of anything unusual that the caller keeps."""
        cost, pixels = total_cost(encoder, self.options), size[0] * size[1]
        border = tiling_of(encoder, self.options).border
        around = (size[0] + 2 * border) * (size[1] + 2 * border) - pixels
        cost = cost._replace(image_bytes=cost.image_bytes + held / pixels)
        return plan_memory(budget, pixels, style_pixels, cost, self.options, self.device, around)

    def tiled_encoder(self, encoder: Encoder, plan: MemoryPlan, pixels: int, ranks: Ranks) -> TiledEncoder:
        # Each size and precision packs them in its own way, and the plans have room for one.
        if (encoder.backbone, pixels) != self._packed:
            self._packed[0].drop_packed_weights()
            self._packed = encoder.backbone, pixels
        tiling = tiling_of(encoder, self.options)._replace(most_pixels=plan.tile_pixels, ranks=ranks.number)
        return TiledEncoder(encoder, tiling, ranks)

    def objective(self, tiled: TiledEncoder, targets: Targets) -> Objective:
        with pool.looping(in_tiles=True):
            return Objective.of(tiled, targets, self.options)

    def solve(
        self,
        objective: Objective,
        start: State,
        is_done: Callable[[Sequence[float]], bool],
        backdrop: Backdrop | None = None,
    ) -> Iterator[State]:
        """Improve `start.x`, and yield the state after each evaluation, until its losses say that it `is_done`."""
        if start.losses and is_done(start.losses):
            return
        with pool.looping():
            for state in minimise(functools.partial(_evaluate, objective, backdrop), start, objective.wraps):
                yield state
                if is_done(state.losses):
                    return
