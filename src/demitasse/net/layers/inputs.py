"""Inputs and ends"""

from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.net import fillers
from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import MANY, require
from demitasse.net.limits import Shape


def _one_each(shapes: Sequence[Shape], tops: int) -> list[Shape]:
    require(len(shapes) in (1, tops), f"it has {len(shapes)} shapes for {tops} tops")
    return list(shapes) * (tops // len(shapes))


@built_in("Input")
class Input(Layer):
    """Its tops are the net's inputs."""

    section, bottoms, tops = "input_param", (0, 0), (1, MANY)

    def usual_shapes(self) -> Sequence[Shape | None]:
        shapes = [shape.dim for shape in self.p.shape]
        return _one_each(shapes, len(self.top_names)) if shapes else [None] * len(self.top_names)


@built_in("Data", "ImageData", "HDF5Data", "WindowData", "MemoryData", "AnnotatedData")
class Data(Input):
    """Nothing is read or transformed: its tops are the net's inputs."""

    section = "memory_data_param"

    def usual_shapes(self) -> Sequence[Shape | None]:
        p = self.p
        known = [(p.batch_size, p.channels, p.height, p.width), (p.batch_size,)] if p.given else []
        return [*known, *[None] * len(self.top_names)][: len(self.top_names)]


@built_in("DummyData")
class DummyData(Layer):
    section, bottoms, tops = "dummy_data_param", (0, 0), (1, MANY)

    def setup(self) -> None:
        p, tops = self.p, len(self.top_names)
        legacy = [sides * (tops if len(sides) == 1 else 1) for sides in (p.num, p.channels, p.height, p.width)]
        self._shapes = _one_each([shape.dim for shape in p.shape] or list(zip(*legacy, strict=False)), tops)
        require(len(p.data_filler) in (0, 1, tops), f"it has {len(p.data_filler)} fillers for {tops} tops")
        self._fillers = ((p.data_filler or (fillers.constant(0),)) * tops)[:tops]
        self.register_buffer("like", torch.empty(0), persistent=False)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return self._shapes

    def is_repeatable(self) -> bool:
        return all(filler.type == "constant" for filler in self._fillers)

    def forward(self) -> tuple[Tensor, ...]:
        return tuple(x.to(self.get_buffer("like")) for x in map(fillers.fill, self._fillers, self._shapes))


@built_in("Parameter")
class Parameter(Layer):
    section, bottoms, tops = "parameter_param", (0, 0), (1, 1)

    def setup(self) -> None:
        self.declare("weight")

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [self.p.shape.dim]

    shapes = sizes

    def forward(self) -> Tensor:
        return self.tensors()[0].clone()


@built_in("Silence")
class Silence(Layer):
    bottoms, tops = (1, MANY), (0, 0)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return []

    def forward(self, *bottoms: Tensor) -> tuple[()]:
        return ()


@built_in("HDF5Output")
class HDF5Output(Silence):
    """Nothing is written: its bottoms are among the net's outputs."""
