"""Plans Winograd's kernel, and shares out its work. The input's gradient is a convolution too."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.descriptions import RELU, Convolution, Filters
from demitasse.backends.geometry import ceil_div, round_up
from demitasse.backends.numba.conv.pixels import AVERAGE, LINE, MAX, UNPOOLED, Pixels, Windows
from demitasse.backends.numba.conv.transforms import filter_transform
from demitasse.backends.numba.conv.winograd_kernel import BAND, ROW, Problem, convolve
from demitasse.backends.numba.conv.winograd_weights import GROUP, LANES, Packing, group_sizes, pack
from demitasse.backends.numba.gemm.product import share_out
from demitasse.backends.numba.gemm.tile import ROWS, WEIGHT_ROWS
from demitasse.backends.numba.runtime.launch import Launch, Scratch, cached, worker_count
from demitasse.backends.plan import Buffer, Operand, Plan
from demitasse.backends.spec import Spec

_KEPT_FILTERS = 256**2  # More than these are not kept transformed, which takes up to seven times their memory.


def _pack_bias(bias: Tensor, group: int, groups: int) -> Tensor:
    return F.pad(bias.chunk(groups)[group], (0, LANES))


def _pack_group(weight: Tensor, group: int, groups: int, packing: Packing) -> Tensor:
    return pack(weight.chunk(groups)[group], packing)


def _pack_flipped(weight: Tensor, averages: bool, packing: Packing) -> Tensor:
    """For the backward, which gives each place of an averaged window a quarter of its gradient."""
    return pack(weight.transpose(0, 1).flip(2, 3).mul_(0.25 if averages else 1), packing)


def _no_bias(weight: Tensor) -> Tensor:
    return weight.new_zeros(weight.shape[1] + LANES)


def _products(m: int, batch: int, height: int, width: int) -> int:
    """For each filter."""
    return (m + 2) ** 2 * (round_up(batch * ceil_div(height, m) * ceil_div(width, m), ROWS) + WEIGHT_ROWS)


def _launch(
    batch: int, source: Pixels, target: Pixels, padding: tuple[int, ...], in_int16: bool
) -> tuple[Launch, Packing]:
    """The kernel, and how it needs its filters."""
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
    block, packing = ceil_div(bands, blocks) * BAND, Packing(m, expands, in_int16)
    factor, depth, width = torch.int32 if in_int16 else torch.float32, *group_sizes(inputs, outputs)
    scratch = (
        Scratch(factor, 8 * (GROUP**2 + LINE)),
        *(Scratch(torch.float32, size) for size in (8 * GROUP, 8 * ROW, 6 * ROW)),
        Scratch(factor, ceil_div(inputs, GROUP) * block),
        Scratch(torch.float32, block),
    )
    problem = Problem(
        source, target, padding[0], padding[1], m, down, across, batch * down * across, blocks, shares, int(expands),
        depth, width, packing.panel_rows(depth) * width, filter_transform(m), *scratch,
    )  # fmt: skip
    launch = Launch(convolve, *[torch.float32] * 5, torch.int8, problem, items=blocks * shares, cost=cost, lanes=LANES)
    return launch, packing


@functools.lru_cache(1024)
def is_quicker(batch: int, height: int, width: int, inputs: int, outputs: int) -> bool:
    """Than multiplying each of the nine weights, by a count of cycles. The channels are those of one group."""
    outputs = round_up(outputs, LANES)
    products = min(_products(4, batch, height, width), _products(6, batch, height, width))
    transforms = 6 * (round_up(inputs, LANES // 2) + outputs)
    return products * (inputs * outputs + transforms) < 9 * round_up(batch * height * width, ROWS) * inputs * outputs


def _windows(y: Spec, convolution: Convolution) -> Windows:
    """Those of the ReLU mask, which has spare channels."""
    sides = y.shape[2:] if convolution.pooling else (ceil_div(side, 2) for side in y.shape[2:])
    return Windows(round_up(y.channels, LANES), *sides)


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
) -> tuple[Launch, Packing]:
    source, target = _pixels(x, y, convolution, masked)
    source = source._replace(channels=len(inputs), first=inputs.start)
    target = target._replace(channels=len(outputs), first=outputs.start)
    return _launch(x.shape[0], source, target, convolution.window.pad, convolution.in_int16)


def forward(
    plan: Plan, x: Buffer, filters: Filters, y: Buffer, channels: range, convolution: Convolution,
    mask: Buffer | None = None,
) -> None:  # fmt: skip
    """Fill some channels of `y`, with a launch for each group."""
    groups = convolution.groups
    inputs, outputs = x.shape[1] // groups, len(channels) // groups
    for n in range(groups):
        own = range(n * inputs, (n + 1) * inputs), channels[n * outputs : (n + 1) * outputs]
        launch, packing = _forward_launch(x.spec, y.spec, convolution, *own, mask is not None)
        weights = plan.packed(filters.weight, _pack_group, n, groups, packing)
        plan.add(launch, x, x, weights, plan.packed(filters.bias, _pack_bias, n, groups), y, mask or y)


def backward(
    plan: Plan, weight: Operand, mask: Buffer | None, dys: list[Buffer], dx: Buffer, convolution: Convolution
) -> None:
    """For one group, and a channels-last `dx`."""
    target, source = _pixels(dx.spec, dys[0].spec, convolution, mask is not None)
    top, left = convolution.window.pad
    source = source._replace(twinned=len(dys) - 1)
    launch, packing = _launch(dx.shape[0], source, target, (2 - top, 2 - left), convolution.in_int16)
    weights = plan.packed(weight, _pack_flipped, source.pooling == AVERAGE, packing)
    plan.add(launch, dys[0], dys[-1], weights, plan.packed(weight, _no_bias), dx, mask or dx)
