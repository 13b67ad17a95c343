"""What a step of a block is, and the steps that stand for one layer each."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from demitasse.backends.program import Buffer, Program
from demitasse.backends.windows import Window
from demitasse.net.layers import normalisation, own, pooling, shaping
from demitasse.net.layers.base import Layer, as_tuple
from demitasse.net.limits import Shape
from demitasse.ops.inference import kernels
from demitasse.ops.inference.arrangement import copy_channels, framed, interleaved, planar, viewed


class Step:
    def __init__(self, layer: Layer) -> None:
        self.layer: Any = layer  # The first of those that it stands for.

    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        """Whether it can run a layer of its type, at any size with these numbers of axes and of channels."""
        return len(bottoms[0]) == 4

    def shape(self, *inputs: Buffer) -> Shape:
        return self.layer.shapes(*(x.spec.shape for x in inputs))[0]

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        """Raises `NotImplementedError` for shapes that the kernels do not take."""
        raise NotImplementedError

    def recorded(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The same, on operations that have a gradient."""
        return as_tuple(self.layer.forward(*inputs))


class Pool(Step):
    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        return layer.p.pool != "STOCHASTIC" and len(layer.top_names) == 1

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        x, y = interleaved(program, inputs[0]), program.new(self.shape(*inputs))
        how = self.layer.pool_for(x.spec.shape)
        window = Window(how.kernel, how.stride, how.pad)
        program.add(kernels("pooling").forward(x.spec, y.spec, window, how.method == "AVE"), x, y)
        return [y]


class LRN(Step):
    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        (x,) = inputs
        y = program.new(x.spec.shape, x.spec.interleaved)
        program.add(kernels("lrn").forward_launch(x.spec, self.layer.arguments), x, y)
        return [y]


class Softmax(Step):
    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        axes = len(bottoms[0])
        return axes > 1 and layer.p.axis % axes in (1, axes - 1)

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        shape = inputs[0].spec.shape
        axis = self.layer.p.axis % len(shape)
        x = (interleaved if axis == 1 else planar)(program, inputs[0])
        y = program.new(shape, x.spec.interleaved)
        program.add(kernels("channels").softmax(x.spec.size // shape[axis], shape[axis]), x, y)
        return [y]


class Normalize(Step):
    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        return not (layer.p.across_spatial or layer.p.channel_shared)

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self._gains = layer.tensors()[0].detach()

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        x, y = interleaved(program, inputs[0]), program.new(inputs[0].spec.shape)
        run = kernels("channels").normalise(x.spec.size // x.spec.channels, x.spec.channels, self.layer.p.eps)
        program.add(run, x, y, self._gains)
        return [y]


class Slice(Step):
    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        return layer.axis == 1

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        tops, first = list(map(program.new, self.layer.shapes(inputs[0].spec.shape))), 0
        for y in tops:
            copy_channels(program, inputs[0], y, y.spec.channels, first, 0)
            first += y.spec.channels
        return tops


class Shuffle(Step):
    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        y = program.new(inputs[0].spec.shape)
        copy_channels(program, inputs[0], y, y.spec.channels, 0, 0, self.layer.p.group)
        return [y]


class Crop(Step):
    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        return len(bottoms[0]) == 4 and all(axis >= 2 or not offset for axis, offset in layer.offsets(bottoms[0]))

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        x, shape = inputs[0], self.shape(*inputs)
        if shape[:2] != x.spec.shape[:2]:
            raise NotImplementedError("samples or channels are cut")
        offsets = dict(self.layer.offsets(shape))
        return [framed(program, x, [-offsets.get(axis, 0) for axis in (2, 3)], shape[2:])]


class View(Step):
    """Flatten or Reshape."""

    @staticmethod
    def suits(layer: Any, *bottoms: Shape) -> bool:
        return min(len(bottoms[0]), len(layer.shapes(*bottoms)[0])) > 1

    def add_to(self, program: Program, *inputs: Buffer) -> Sequence[Buffer]:
        return [viewed(planar(program, inputs[0]), self.shape(*inputs), False)]


# By exact type: a subclass may compute something else.
BY_TYPE: dict[type[Layer], type[Step]] = {
    pooling.Pooling: Pool,
    own.LRN: LRN,
    normalisation.Softmax: Softmax,
    normalisation.Normalize: Normalize,
    shaping.Slice: Slice,
    shaping.ShuffleChannel: Shuffle,
    shaping.Crop: Crop,
    shaping.Flatten: View,
    shaping.Reshape: View,
}
