"""A detector's priors, which depend on its input's size alone."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.backends.pool import CPU
from demitasse.net.fusion.fused_layers import FusedLayer
from demitasse.net.layers.detection import PriorBox
from demitasse.net.layers.shaping import Concat


def _joined(axis: int, boxes: Sequence[PriorBox], *shapes: torch.Size) -> Tensor:
    with torch.inference_mode(False):
        return torch.cat([box.priors(shapes[2 * n], shapes[2 * n + 1], CPU) for n, box in enumerate(boxes)], axis)


class Priors(FusedLayer):
    """A Concat of PriorBox layers, which takes the bottoms of all. Each call of one size gives the same tensor."""

    def __init__(self, concat: Concat, boxes: Sequence[PriorBox]) -> None:
        super().__init__([concat, *boxes])
        self._for_shapes = functools.lru_cache(1)(functools.partial(_joined, concat.axis, boxes))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._for_shapes(*[x.shape for x in inputs])
