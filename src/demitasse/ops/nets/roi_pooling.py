"""Fast R-CNN's pooling of regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation


def _spans(first: NDArray[Any], last: NDArray[Any], bins: int, size: int) -> NDArray[np.int64]:
    """`(regions, bins, 2)`: where equal bins from `first` to `last` start and end inside `size`, cut as in float32."""
    widths = np.maximum(last - first + 1, 1).astype(np.float32) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * widths[:, None]
    spans = np.stack([np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])], -1) + first[:, None, None]
    return np.ascontiguousarray(spans.clip(0, size), np.int64)


def _binned(x: Tensor, axis: int, spans: Tensor) -> Tensor:
    parts = [x.narrow(axis, start, end - start) for start, end in spans.tolist()]
    return torch.stack([p.max(axis).values if p.shape[axis] else p.sum(axis) - torch.inf for p in parts], axis)


class _PoolRegions(Operation):
    """Its inputs are `x`, each region's image, and the spans of its bins down and across."""

    name = "roi_pooling"

    def reference(self, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        regions = zip(images.tolist(), rows, columns, strict=True)
        pooled = [_binned(_binned(x[image : image + 1], 2, down), 3, across) for image, down, across in regions]
        y = torch.cat([x.new_empty(0, x.shape[1], rows.shape[1], columns.shape[1]), *pooled])
        return y.masked_fill(y == -torch.inf, 0)

    def outputs(self, x: Any, images: Any, rows: Any, columns: Any) -> Sequence[Spec]:
        return [Spec((images.shape[0], x.shape[1], rows.shape[1], columns.shape[1]), x.dtype, True)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return inputs[1].shape != (0,) and super().has_kernel(inputs[:1], arguments, needs_gradient)


operation = _PoolRegions()


def pooled_regions(x: Tensor, images: NDArray[np.int64], corners: NDArray[np.int64], bins: tuple[int, int]) -> Tensor:
    """The maximum of each bin, or 0 for one outside `x`. `corners` are rows of left, top, right and bottom."""
    rows = _spans(corners[:, 1], corners[:, 3], bins[0], x.shape[2])
    columns = _spans(corners[:, 0], corners[:, 2], bins[1], x.shape[3])
    return operation.run((x, *map(torch.from_numpy, (images, rows, columns))))
