"""Packs a convolution's weights, and shares out its work. The input's gradient is a convolution too."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.filters import Filters, Fused
from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.layout import Spec
from demitasse.backends.numba.convolution_kernel import BAND, GROUP, ROW, Job, convolve
from demitasse.backends.numba.launch import Launch, Run, Scratch, lane_count, remembered, worker_count
from demitasse.backends.numba.matrix import ROWS, WEIGHT_ROWS, share_out
from demitasse.backends.numba.pixels import LINE, UNPOOLED, Pixels, Windows
from demitasse.backends.numba.winograd import filter_transform

_LANES = lane_count(torch.float32, 2)
_KEPT_FILTERS = 256**2  # More than these are not kept transformed, which takes up to seven times their memory.


def _group_sizes(inputs: int, outputs: int) -> tuple[int, int]:
    return min(inputs, GROUP), min(round_up(outputs, _LANES), GROUP)


def _pack(weight: Tensor, m: int | None) -> Tensor:
    """`(output groups, input groups, panels, inputs, 9, lanes)`; or transformed for an `m`,
    `(output groups, m + 2, input groups, m + 2, panels, inputs, lanes)`."""
    outputs, inputs = weight.shape[:2]
    depth, width = _group_sizes(inputs, outputs)
    if inputs % depth or outputs % width:
        weight = F.pad(weight, (0, 0, 0, 0, 0, -inputs % depth, 0, -outputs % width))
    taps = weight.unflatten(1, (-1, depth)).unflatten(0, (-1, width // _LANES, _LANES))
    if m:
        g = torch.from_numpy(filter_transform(m))
        packed = torch.einsum("ia,jb,oplckab->oicjpkl", g, g, taps)
    else:
        packed = taps.permute(0, 3, 1, 4, 5, 6, 2)
    return pool.aligned_copy(packed)


def _packed(filters: Filters, m: int | None, backward: bool) -> tuple[Tensor, Tensor]:
    """The weights and the bias."""
    if (m, backward) not in filters.packed:
        weight, bias = filters.weight, filters.bias
        if backward:
            weight, bias = weight.transpose(0, 1).flip(2, 3), bias.new_zeros(weight.shape[1])
            weight *= 0.25 if filters.fused.pooling == "average" else 1
        filters.packed.setdefault((m, backward), (_pack(weight, m), F.pad(bias, (0, _LANES))))
    return filters.packed[m, backward]


def _products(m: int, batch: int, height: int, width: int) -> int:
    """For each filter."""
    return (m + 2) ** 2 * (round_up(batch * ceil_div(height, m) * ceil_div(width, m), ROWS) + WEIGHT_ROWS)


def _launch(batch: int, source: Pixels, target: Pixels, padding: tuple[int, int]) -> tuple[Launch, int | None]:
    """The kernel, and the `m` that it needs its filters packed for."""
    shift = int(target.pooling != UNPOOLED)
    height, width, inputs, outputs = target.height << shift, target.width << shift, source.channels, target.channels

    # By the shape alone, so that the result does not depend on the number of threads.
    m = min(4, 6, key=lambda m: _products(m, batch, height, width))
    down, across = ceil_div(height, m), ceil_div(width, m)
    bands = ceil_div(batch * down * across, ROWS)
    cost = _products(m, batch, height, width) * inputs * max(outputs // 8, 4)
    # At that limit, they are not kept either where there are tiles enough for full blocks many times over.
    expands = inputs * outputs + (bands > 128) > _KEPT_FILTERS
    # A small block stays in the second-level cache, but large weights need more tiles to pay for their trip.
    most = 16 if expands else max(math.isqrt(inputs * outputs) // 32, 2)
    blocks, shares = share_out(bands, ceil_div(outputs, GROUP), most, worker_count(cost), 0.6)
    block = ceil_div(bands, blocks) * BAND
    sizes = 8 * (GROUP**2 + LINE), 8 * GROUP, 8 * ROW, 6 * ROW, ceil_div(inputs, GROUP) * block, block
    job = Job(
        source, target, *padding, m, down, across, batch * down * across, blocks, shares, int(expands),
        *_group_sizes(inputs, outputs), filter_transform(m),
        *(Scratch(torch.float32, size) for size in sizes),
    )  # fmt: skip
    launch = Launch(convolve, *[torch.float32] * 5, torch.int8, job, items=blocks * shares, cost=cost, lanes=_LANES)
    return launch, None if expands else m


def gates(y: Spec, fused: Fused) -> Spec:
    """The gates of a result, with spare channels."""
    windows = y.shape[2:] if fused.pooling else (ceil_div(side, 2) for side in y.shape[2:])
    return Spec((y.shape[0], round_up(y.channels, _LANES), *windows), torch.int8, True)


def _sides(x: Spec, y: Spec, fused: Fused, gated: bool) -> tuple[Pixels, Pixels]:
    pooling = (None, "max", "average").index(fused.pooling)
    fusion = pooling, int(fused.relu), int(gated), Windows(*gates(y, fused).shape[1:])
    source = Pixels(x.shape[2], x.shape[3], x.channels, x.channels, 0, x.shape[2], x.shape[3])
    rows, columns = Fused(fused.padding).sides(x.shape)
    return source, Pixels(y.shape[2], y.shape[3], y.channels, y.channels, 0, rows, columns, *fusion)


@functools.lru_cache(1024)
def is_quicker(y: tuple[int, ...], inputs: int, outputs: int) -> bool:
    """Than multiplying each of the nine weights, by a count of cycles. The channels are those of one group."""
    outputs, (batch, _, height, width) = round_up(outputs, _LANES), y
    products = min(_products(4, batch, height, width), _products(6, batch, height, width))
    transforms = 6 * (round_up(inputs, _LANES // 2) + outputs)
    return products * (inputs * outputs + transforms) < 9 * round_up(batch * height * width, ROWS) * inputs * outputs


@remembered
def _launch_into(x: Spec, y: Spec, fused: Fused, source: range, target: range) -> tuple[Launch, int | None]:
    reading, writing = _sides(x, y, fused, False)
    reading = reading._replace(channels=len(source), first=source.start)
    return _launch(x.shape[0], reading, writing._replace(channels=len(target), first=target.start), fused.padding)


def forward_into(x: Spec, y: Spec, filters: Filters, source: range, target: range) -> tuple[Launch, Tensor, Tensor]:
    """From some channels of `x` into some of `y`. It takes `x` twice, the tensors that come with it, and `y` twice."""
    launch, m = _launch_into(x, y, filters.fused, source, target)
    return launch, *_packed(filters, m, False)


def forward(x: Spec, y: Spec, fused: Fused, gated: bool) -> Run:
    launch, m = _launch(x.shape[0], *_sides(x, y, fused, gated), fused.padding)
    return lambda filters, x, y, gates: launch.run(x, x, *_packed(filters, m, False), y, gates)


def backward(x: Spec, y: Spec, fused: Fused, twinned: bool) -> Run:
    """With `twinned`, the result's gradient is `dy + twin`."""
    target, source = _sides(x, y, fused, bool(fused.relu or fused.pooling))
    top, left = fused.padding
    launch, m = _launch(x.shape[0], source._replace(twinned=int(twinned)), target, (2 - top, 2 - left))
    return lambda filters, gates, dy, twin, dx: launch.run(dy, twin, *_packed(filters, m, True), dx, gates)
