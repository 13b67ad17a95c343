"""The weights of Winograd's kernel, in groups of input and of output channels.

As *taps* they are `(output groups, input groups, panels, inputs, 9, lanes)`, and the kernel expands them as it needs
them. Expanded, they are `(output groups, m + 2, input groups, m + 2, panels, rows, lanes)`. For int16, taps are
followed by the scales of those panels' columns.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.geometry import round_up
from demitasse.backends.numba.conv.transforms import expand_row, filter_transform
from demitasse.backends.numba.gemm import int16, tile
from demitasse.backends.numba.runtime.launch import Launch, Scratch
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes
from demitasse.backends.numba.simd.vector import keep_rolled

GROUP = 64
LANES = tile.columns(torch.float32)
Shape = tuple[int, int, int]  # The panels to expand, and the inputs and outputs of a pair of groups.


class Packing(NamedTuple):
    m: int
    as_taps: bool
    in_int16: bool

    def panel_rows(self, depth: int) -> int:
        return int16.panel_rows(depth) if self.in_int16 else depth


def group_sizes(inputs: int, outputs: int) -> tuple[int, int]:
    return min(round_up(inputs, 2), GROUP), min(round_up(outputs, LANES), GROUP)


@inline
def _expand_floats(
    out: Ptr, step: int, m: int, g: Ptr, row: int, taps: Ptr, shape: Shape, scales: Ptr, two: Ptr
) -> None:
    expand_row(m, g, row, taps, out, step, shape[0] * shape[1])


@inline
def _expand_pairs(
    out: Ptr, step: int, m: int, g: Ptr, row: int, taps: Ptr, shape: Shape, scales: Ptr, two: Ptr
) -> None:
    (panels, depth, width), n = shape, lanes(taps)
    for panel in range(panels):
        own = scales + panel * n
        for j in range(m + 2):
            keep_rolled()
            out[j * step] = int16.units_of(own[j * width])
        for k in range(0, depth, 2):
            expand_row(m, g, row, taps + (panel * depth + k) * 9 * n, two, 2 * n, 2)
            out = out + n
            for j in range(m + 2):
                keep_rolled()
                out[j * step] = int16.paired(two[2 * n * j], two[2 * n * j + n], own[j * width])
        out = out + n


# The panels of one row of points, `step` apart, for one pair of groups. `two` has room for two rows of each.
expand = int16.by_factor_type(_expand_floats, _expand_pairs)


@inline
def _expand_all(
    first: int, last: int, taps: Ptr, scales: Ptr, out: Ptr, g: Ptr, m: int, input_groups: int, step: int,
    shape: Shape, two: Ptr,
) -> None:  # fmt: skip
    """An item is one row of points, for one pair of groups."""
    for item in range(first, last):
        rows, input_group = divmod(item, input_groups)
        output_group, row = divmod(rows, m + 2)
        own = taps + (output_group * input_groups + input_group) * 9 * shape[1] * shape[2]
        expand(out + item * (m + 2) * step, step, m, g, row, own, shape, scales + item * (m + 2) * shape[2], two)


def _expanded(taps: Tensor, scales: Tensor, packing: Packing) -> Tensor:
    """By our own kernel, as the rounding of PyTorch's products depends on the number of threads."""
    (output_groups, input_groups, panels, depth), m = taps.shape[:4], packing.m
    rows, dtype = packing.panel_rows(depth), torch.int32 if packing.in_int16 else torch.float32
    out = pool.aligned_empty((output_groups, m + 2, input_groups, m + 2, panels, rows, LANES), dtype)
    sizes = m, input_groups, panels * rows * LANES, (panels, depth, panels * LANES)
    arguments = torch.float32, torch.float32, dtype, filter_transform(m), *sizes, Scratch(torch.float32, 16 * LANES)
    Launch(_expand_all, *arguments, items=out.shape[:3].numel(), cost=out.numel(), lanes=LANES)(taps, scales, out)
    return out


def _scales(taps: Tensor, m: int) -> Tensor:
    """A point's weights are `p · taps`, so the sum of their squares follows from the taps' 9×9 sums of products."""
    g, found = torch.from_numpy(filter_transform(m)).double(), []
    points = torch.kron(g, g)
    # With a little of the identity, for the rounding of points in which the taps cancel.
    forms = (
        points[:, :, None] * points[:, None]
        + 1e-10 * torch.eye(9, device="cpu") * points.square().sum(1)[:, None, None]
    )
    for group in taps:
        columns = group.permute(0, 1, 4, 2, 3).to(torch.float64, memory_format=torch.contiguous_format).flatten(1, 2)
        squares = (columns.mT @ columns).flatten(2) @ forms.flatten(1).T  # (input groups, outputs, points)
        found.append(int16.scales_of(squares).unflatten(2, (m + 2, m + 2)).permute(2, 0, 3, 1))
    return torch.stack(found).contiguous()


def pack(weight: Tensor, packing: Packing) -> Tensor:
    outputs, inputs = weight.shape[:2]
    depth, width = group_sizes(inputs, outputs)
    if inputs % depth or outputs % width:
        weight = F.pad(weight, (0, 0, 0, 0, 0, -inputs % depth, 0, -outputs % width))
    grouped = weight.unflatten(1, (-1, depth)).unflatten(0, (-1, width // LANES, LANES)).permute(0, 3, 1, 4, 5, 6, 2)
    count = weight.numel()
    memory = pool.aligned_empty((count + packing.in_int16 * count // 9 // depth * (packing.m + 2) ** 2,), weight.dtype)
    taps, scales = memory[:count].view(grouped.shape).copy_(grouped).flatten(4, 5), memory[count:]
    if packing.in_int16:
        scales.copy_(_scales(taps, packing.m).flatten())
    return memory if packing.as_taps else _expanded(taps, scales, packing)
