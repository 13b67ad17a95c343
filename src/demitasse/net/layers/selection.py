"""Selection"""

from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import MANY, axis_of, count, indices, replaced, require, require_axes
from demitasse.net.limits import Shape, show
from demitasse.ops.nets.detection import largest


@built_in("ArgMax")
class ArgMax(Layer):
    section, bottoms, tops = "argmax_param", (1, 1), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        (shape,), p = bottoms, self.p
        require_axes(shape, 1)
        axis = axis_of(p.axis, shape) if "axis" in p.given else None
        size = count(shape[1:]) if axis is None else shape[axis]
        require(1 <= p.top_k <= size, f"top_k must be from 1 to {size}, got {p.top_k}")
        if axis is None:
            return [(shape[0], 1 + p.out_max_val, p.top_k, *[1] * (len(shape) - 3))]
        return [replaced(shape, axis, p.top_k)]

    def forward(self, x: Tensor) -> Tensor:
        p, has_axis = self.p, "axis" in self.p.given
        rows, axis = (x, p.axis) if has_axis else (x.reshape(x.shape[0], count(x.shape[1:])), 1)
        values, at = largest(rows.flip(axis), p.top_k, axis)  # Caffe prefers the last of equals.
        at = (rows.shape[axis] - 1 - at).to(torch.promote_types(x.dtype, torch.float32))
        if has_axis:
            return values if p.out_max_val else at
        return torch.stack([at, values][: 1 + p.out_max_val], 1).reshape(self.shapes(tuple(x.shape))[0])


@built_in("BatchReindex")
class BatchReindex(Layer):
    bottoms, tops = (2, 2), (1, 1)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 1)
        require_axes(bottoms[1], 1, 1)
        return [bottoms[1] + bottoms[0][1:]]

    def forward(self, x: Tensor, chosen: Tensor) -> Tensor:
        return x.index_select(0, indices(chosen, x.shape[0], "an index"))


@built_in("Filter")
class Filter(Layer):
    """The shapes that are reported are those with every row kept."""

    bottoms, tops, varies = (2, MANY), (1, MANY), True

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        *data, selector = bottoms
        require(len(data) == len(self.top_names), "it needs a top for each bottom but the last")
        fits = all(shape[:1] == (count(selector),) for shape in bottoms)
        require(fits, f"its last bottom needs one value for each row of the others: {', '.join(map(show, bottoms))}")
        return data

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        return tuple(x[bottoms[-1].flatten() != 0] for x in bottoms[:-1])
