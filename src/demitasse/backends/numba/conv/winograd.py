"""Packs the weights for Winograd's kernel, and shares out its work. The input's gradient is a convolution too."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends import pool
from demitasse.backends.descriptions import RELU, Convolution, Filters
from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.numba.conv.pixels import AVERAGE, LINE, MAX, UNPOOLED, Pixels, Windows
from demitasse.backends.numba.conv.transforms import expand, filter_transform
from demitasse.backends.numba.conv.winograd_kernel import BAND, GROUP, ROW, Problem, convolve
from demitasse.backends.numba.gemm import tile
from demitasse.backends.numba.gemm.product import share_out
from demitasse.backends.numba.gemm.tile import ROWS, WEIGHT_ROWS
from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, worker_count
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, lanes
from demitasse.backends.plan import Buffer, Operand, Plan
from demitasse.backends.spec import Spec

_LANES = tile.columns(torch.float32)
_KEPT_FILTERS = 256**2  # More than these are not kept transformed, which takes up to seven times their memory.


def _group_sizes(inputs: int, outputs: int) -> tuple[int, int]:
    return min(inputs, GROUP), min(round_up(outputs, _LANES), GROUP)


@inline
def _transform(first: int, last: int, taps: Ptr, out: Ptr, g: Ptr, m: int, input_groups: int, count: int) -> None:
    """An item is one row of the transform, for the `count` vectors of filters in one pair of groups."""
    step = count * lanes(taps)
    for item in range(first, last):
        rows, input_group = divmod(item, input_groups)
        output_group, row = divmod(rows, m + 2)
        own = taps + (output_group * input_groups + input_group) * 9 * step
        expand(m, g, row, own, out + item * (m + 2) * step, step, count)


def _transformed(taps: Tensor, m: int) -> Tensor:
    """By our own kernel, as the rounding of PyTorch's products depends on the number of threads."""
    output_groups, input_groups, panels, depth = taps.shape[:4]
    out = pool.aligned_empty((output_groups, m + 2, input_groups, m + 2, panels, depth, _LANES), taps.dtype)
    arguments = torch.float32, torch.float32, filter_transform(m), m, input_groups, panels * depth
    Launch(_transform, *arguments, items=out.shape[:3].numel(), cost=out.numel(), lanes=_LANES)(taps, out)
    return out


def _pack(weight: Tensor, m: int | None) -> Tensor:
    """`(output groups, input groups, panels, inputs, 9, lanes)`; or transformed for an `m`,
    `(output groups, m + 2, input groups, m + 2, panels, inputs, lanes)`."""
    outputs, inputs = weight.shape[:2]
    depth, width = _group_sizes(inputs, outputs)
    if inputs % depth or outputs % width:
        weight = F.pad(weight, (0, 0, 0, 0, 0, -inputs % depth, 0, -outputs % width))
    taps = weight.unflatten(1, (-1, depth)).unflatten(0, (-1, width // _LANES, _LANES))
    packed = pool.aligned_copy(taps.permute(0, 3, 1, 4, 5, 6, 2))
    return _transformed(packed, m) if m else packed


def _pack_group(weight: Tensor, group: int, groups: int, m: int | None) -> Tensor:
    return _pack(weight.chunk(groups)[group], m)


def _pack_bias(bias: Tensor, group: int, groups: int) -> Tensor:
    return F.pad(bias.chunk(groups)[group], (0, _LANES))


def _pack_flipped(weight: Tensor, m: int | None, averages: bool) -> Tensor:
    """For the backward, which gives each place of an averaged window a quarter of its gradient."""
    return _pack(weight.transpose(0, 1).flip(2, 3).mul_(0.25 if averages else 1), m)


def _no_bias(weight: Tensor) -> Tensor:
    return weight.new_zeros(weight.shape[1] + _LANES)


def _products(m: int, batch: int, height: int, width: int) -> int:
    """For each filter."""
    return (m + 2) ** 2 * (round_up(batch * ceil_div(height, m) * ceil_div(width, m), ROWS) + WEIGHT_ROWS)


def _launch(batch: int, source: Pixels, target: Pixels, padding: tuple[int, ...]) -> tuple[Launch, int | None]:
    """The kernel, and the `m` that it needs its filters packed for."""
    shift = int(target.pooling != UNPOOLED)
    height, width = target.height << shift, target.width << shift
    inputs, outputs = source.channels, target.channels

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
    problem = Problem(
        source, target, padding[0], padding[1], m, down, across, batch * down * across, blocks, shares, int(expands),
        *_group_sizes(inputs, outputs), filter_transform(m),
        *(Scratch(torch.float32, size) for size in sizes),
    )  # fmt: skip
    launch = Launch(convolve, *[torch.float32] * 5, torch.int8, problem, items=blocks * shares, cost=cost, lanes=_LANES)
    return launch, None if expands else m


@functools.lru_cache(1024)
def is_quicker(batch: int, height: int, width: int, inputs: int, outputs: int) -> bool:
    """Than multiplying each of the nine weights, by a count of cycles. The channels are those of one group."""
    outputs = round_up(outputs, _LANES)
    products = min(_products(4, batch, height, width), _products(6, batch, height, width))
    transforms = 6 * (round_up(inputs, _LANES // 2) + outputs)
    return products * (inputs * outputs + transforms) < 9 * round_up(batch * height * width, ROWS) * inputs * outputs


def _windows(y: Spec, convolution: Convolution) -> Windows:
    """Those of the ReLU mask, which has spare channels."""
    sides = y.shape[2:] if convolution.pooling else (ceil_div(side, 2) for side in y.shape[2:])
    return Windows(round_up(y.channels, _LANES), *sides)


def new_mask(plan: Plan, y: Buffer, convolution: Convolution) -> Buffer | None:
    if convolution.activation != RELU and not convolution.pooling:
        return None
    return plan.new(Spec((y.shape[0], *_windows(y.spec, convolution)), torch.int8, True))


def _pixels(x: Spec, y: Spec, convolution: Convolution, masked: bool) -> tuple[Pixels, Pixels]:
    pooling = UNPOOLED if convolution.pooling is None else MAX if convolution.pooling.method == "MAX" else AVERAGE
    fusion = pooling, int(convolution.activation == RELU), int(masked), _windows(y, convolution)
    source = Pixels(x.shape[2], x.shape[3], x.channels, x.channels, 0, x.shape[2], x.shape[3])
    rows, columns = convolution.unpooled_sides(x.shape[2:])
    return source, Pixels(y.shape[2], y.shape[3], y.channels, y.channels, 0, rows, columns, *fusion)


@cached
def _forward_launch(
    x: Spec, y: Spec, convolution: Convolution, inputs: range, outputs: range, masked: bool
) -> tuple[Launch, int | None]:
    source, target = _pixels(x, y, convolution, masked)
    source = source._replace(channels=len(inputs), first=inputs.start)
    target = target._replace(channels=len(outputs), first=outputs.start)
    return _launch(x.shape[0], source, target, convolution.window.pad)


def forward(
    plan: Plan, x: Buffer, filters: Filters, y: Buffer, channels: range, convolution: Convolution,
    mask: Buffer | None = None,
) -> None:  # fmt: skip
    """Fill some channels of `y`, with a launch for each group."""
    groups = convolution.groups
    inputs, outputs = x.shape[1] // groups, len(channels) // groups
    for n in range(groups):
        own = range(n * inputs, (n + 1) * inputs), channels[n * outputs : (n + 1) * outputs]
        launch, m = _forward_launch(x.spec, y.spec, convolution, *own, mask is not None)
        weights = plan.packed(filters.weight, _pack_group, n, groups, m)
        plan.add(launch, x, x, weights, plan.packed(filters.bias, _pack_bias, n, groups), y, mask or y)


def backward(
    plan: Plan, weight: Operand, mask: Buffer | None, dys: list[Buffer], dx: Buffer, convolution: Convolution
) -> None:
    """For one group, and a channels-last `dx`."""
    target, source = _pixels(dx.spec, dys[0].spec, convolution, mask is not None)
    top, left = convolution.window.pad
    launch, m = _launch(dx.shape[0], source._replace(twinned=len(dys) - 1), target, (2 - top, 2 - left))
    weights = plan.packed(weight, _pack_flipped, m, source.pooling == AVERAGE)
    plan.add(launch, dys[0], dys[-1], weights, plan.packed(weight, _no_bias), dx, mask or dx)
