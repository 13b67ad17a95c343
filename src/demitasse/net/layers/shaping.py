"""Shapes"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.descriptions import POINT, Window
from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import MANY, axis_of, count, replaced, require, require_axes, require_same
from demitasse.net.limits import Shape, show
from demitasse.ops.nets import copies


@built_in("Split")
class Split(Layer):
    bottoms, tops = (1, 1), (1, MANY)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return bottoms * len(self.top_names)

    def receptive_window(self) -> Window | None:
        return POINT

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return (x,) * len(self.top_names)


@built_in("Reshape")
class Reshape(Layer):
    section, bottoms, tops = "reshape_param", (1, 1), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        (shape,), p, dims = bottoms, self.p, self.p.shape.dim
        start = p.axis if p.axis >= 0 else len(shape) + p.axis + 1
        end = len(shape) if p.num_axes == -1 else start + p.num_axes
        copied = [start + i + 1 for i, dim in enumerate(dims) if dim == 0]
        if not (0 <= start <= end <= len(shape) and max(copied, default=0) <= len(shape)):
            raise InputError(f"it names axes outside its bottom of {show(shape)}")
        require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, f"only one dim may be negative, as -1; got {dims}")
        new = [*shape[:start], *(dim or shape[start + i] for i, dim in enumerate(dims)), *shape[end:]]
        if -1 in dims:
            at = start + dims.index(-1)
            new[at] = count(shape) // max(count(new[:at] + new[at + 1 :]), 1)
        if not torch.compiler.is_compiling() and count(new) != count(shape):
            raise InputError(f"its bottom of {show(shape)} cannot take the shape {list(dims)}")
        return [tuple(new)]

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(self.shapes(tuple(x.shape))[0])


@built_in("Flatten")
class Flatten(Layer):
    section, bottoms, tops = "flatten_param", (1, 1), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        (shape,) = bottoms
        start, end = axis_of(self.p.axis, shape), axis_of(self.p.end_axis, shape) + 1
        require(start < end, "end_axis is before axis")
        return [(*shape[:start], count(shape[start:end]), *shape[end:])]

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.p.axis, self.p.end_axis)


@built_in("Permute")
class Permute(Layer):
    section, bottoms, tops = "permute_param", (1, 1), (1, 1)

    def _order(self, axes: int) -> list[int]:
        return [*self.p.order, *(axis for axis in range(axes) if axis not in self.p.order)]

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        (shape,), order = bottoms, self._order(len(bottoms[0]))
        if len(order) != len(shape):
            raise InputError(f"{list(self.p.order)} is no order of the axes of {show(shape)}")
        return [tuple(shape[axis] for axis in order)]

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self._order(x.ndim))


@built_in("ShuffleChannel")
class ShuffleChannel(Layer):
    section, bottoms, tops = "shuffle_channel_param", (1, 1), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 2)
        group, channels = self.p.group, bottoms[0][1]
        require(group and channels % group == 0, f"{group} groups do not divide {channels} channels")
        return bottoms

    def receptive_window(self) -> Window | None:
        return POINT

    def forward(self, x: Tensor) -> Tensor:
        return copies.shuffle.reference(x, self.p.group)


@built_in("Concat")
class Concat(Layer):
    section, bottoms, tops = "concat_param", (1, MANY), (1, 1)

    def setup(self) -> None:
        require(len(self.p.given) < 2, "it has both axis and concat_dim: keep one")
        self.axis = self.p.concat_dim if "concat_dim" in self.p.given else self.p.axis

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        axis = axis_of(self.axis, bottoms[0])
        require_same(*bottoms, by=lambda shape: (len(shape), replaced(shape, axis)))
        return [replaced(bottoms[0], axis, sum(shape[axis] for shape in bottoms))]

    def receptive_window(self) -> Window | None:
        return POINT if self.axis == 1 else None

    def forward(self, *bottoms: Tensor) -> Tensor:
        return torch.cat(bottoms, self.axis)


@built_in("Slice")
class Slice(Layer):
    section, bottoms, tops = "slice_param", (1, 1), (1, MANY)

    def setup(self) -> None:
        require(not {"axis", "slice_dim"} <= set(self.p.given), "it has both axis and slice_dim: keep one")
        self.axis = self.p.slice_dim if "slice_dim" in self.p.given else self.p.axis
        points, tops = len(self.p.slice_point), len(self.top_names)
        require(points in (0, tops - 1), f"it has {points} of slice_point for {tops} tops")

    def part_sizes(self, size: int) -> list[int]:
        if self.p.slice_point:
            return [b - a for a, b in pairwise((0, *self.p.slice_point, size))]
        return [size // len(self.top_names)] * len(self.top_names)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        axis = axis_of(self.axis, bottoms[0])
        size, cuts = bottoms[0][axis], f"at {list(self.p.slice_point)}" if self.p.slice_point else "evenly"
        sizes = self.part_sizes(size)
        require(sum(sizes) == size and min(sizes) >= 0, f"an axis of {size} cannot be cut {cuts} in {len(sizes)}")
        return [replaced(bottoms[0], axis, part) for part in sizes]

    def receptive_window(self) -> Window | None:
        return POINT if self.axis == 1 else None

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.part_sizes(x.shape[self.axis]), self.axis)


@built_in("Crop")
class Crop(Layer):
    section, bottoms, tops = "crop_param", (2, 2), (1, 1)

    def offsets(self, shape: Sequence[int]) -> list[tuple[int, int]]:
        axes = range(axis_of(self.p.axis, shape), len(shape))
        offsets = self.p.offset or (0,)
        require(len(offsets) in (1, len(axes)), f"it has {len(offsets)} offsets for {len(axes)} axes")
        return list(zip(axes, offsets * len(axes), strict=False))

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_same(*bottoms, by=len)
        shape, like = bottoms
        for axis, offset in self.offsets(shape):
            require(offset + like[axis] <= shape[axis], f"{show(like)} at offset {offset} is outside {show(shape)}")
        return [shape[: self.p.axis] + like[self.p.axis :]]

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        for axis, offset in self.offsets(x.shape):
            x = x.narrow(axis, offset, like.shape[axis])
        return x


@built_in("Tile")
class Tile(Layer):
    section, bottoms, tops = "tile_param", (1, 1), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require(self.p.tiles > 0, f"tiles must be positive, got {self.p.tiles}")
        axis = axis_of(self.p.axis, bottoms[0])
        return [replaced(bottoms[0], axis, bottoms[0][axis] * self.p.tiles)]

    def forward(self, x: Tensor) -> Tensor:
        return x.repeat(replaced((1,) * x.ndim, self.p.axis % x.ndim, self.p.tiles))
