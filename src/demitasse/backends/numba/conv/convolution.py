"""Plans a convolution: it chooses among Winograd's, the direct and the depthwise kernel."""

from torch import Tensor

from demitasse.backends.descriptions import Convolution, Filters, Window
from demitasse.backends.numba.conv import depthwise, direct, transposed, winograd
from demitasse.backends.numba.copies import arrangement
from demitasse.backends.numba.gemm import epilogue
from demitasse.backends.numba.nets import pooling
from demitasse.backends.plan import Buffer, Operand, Plan
from demitasse.backends.spec import Spec

_WIDE_GROUP = 16  # Outputs of a group that fill the matrix kernel's vectors.


def _groups_to_join(groups: int, outputs: int) -> int:
    return max(n for n in range(1, max(_WIDE_GROUP * groups // outputs, 1) + 1) if groups % n == 0)


def _joined(weight: Tensor, groups: int, joined: int) -> Tensor:
    """Narrow groups, joined to their neighbours by weights of 0."""
    outputs = len(weight) // groups
    wide = weight.new_zeros(groups // joined, joined, outputs, joined, *weight.shape[1:])
    wide.diagonal(0, 1, 3).copy_(weight.unflatten(0, (-1, joined, outputs)).movedim(1, -1))
    return wide.view(len(weight), -1, *weight.shape[2:])


def _is_depthwise(groups: int, inputs: int, outputs: int) -> bool:
    return groups == inputs == outputs


def _winograd_is_quicker(shape: tuple[int, ...], outputs: int, convolution: Convolution) -> bool:
    groups, sides = convolution.groups, convolution.unpooled_sides(shape[2:])
    is_depthwise = _is_depthwise(groups, shape[1], outputs)
    return not is_depthwise and winograd.is_quicker(shape[0], *sides, shape[1] // groups, outputs // groups)


def _takes_winograd(plan: Plan, x: Buffer, y: Buffer, convolution: Convolution, outputs: int) -> bool:
    if not convolution.suits_winograd:
        return False
    # Outside a program, as with a gradient, so that needing one does not change the result.
    is_chosen = (not plan.is_program and convolution.groups == 1) or _winograd_is_quicker(x.shape, outputs, convolution)
    # A part of a transposed convolution can have results past its padded input.
    return is_chosen and convolution.sides(x.shape[2:]) == y.shape[2:]


def mixes_windows(shape: tuple[int, ...], outputs: int, convolution: Convolution) -> bool:
    """Whether, in a program, an outlier in the input can spoil results whose windows do not hold it."""
    if convolution.transposed:
        return True
    if convolution.groups > 1:
        return not _is_depthwise(convolution.groups, shape[1], outputs)
    return convolution.suits_winograd and _winograd_is_quicker(shape, outputs, convolution)


def _padded(plan: Plan, x: Buffer, y: Buffer, window: Window) -> Buffer:
    if window.kernel == (1, 1) and window.pad == (0, 0):
        return arrangement.channels_last(plan, x)
    axes = zip(x.shape[2:], y.shape[2:], window.extent, window.stride, window.pad, strict=True)
    sides = [max(side + 2 * pad, (results - 1) * stride + extent) for side, results, extent, stride, pad in axes]
    return arrangement.padded(plan, x, window.pad, sides)


def convolve_into(
    plan: Plan,
    x: Buffer,
    filters: Filters,
    residual: Buffer | None,
    y: Buffer,
    channels: range,
    convolution: Convolution,
) -> None:
    """Fill some channels of `y`. With a pooling, or transposed, they must be all of them."""
    window, groups, is_transposed, activation, pooled, in_int16 = convolution
    is_depthwise = _is_depthwise(groups, x.shape[1], len(channels))
    if groups > 1 and not (is_depthwise or is_transposed) and (joined := _groups_to_join(groups, len(channels))) > 1:
        filters = filters._replace(weight=plan.packed(filters.weight, _joined, groups, joined))
        convolution = convolution._replace(groups=(groups := groups // joined))
    if not residual and _takes_winograd(plan, x, y, convolution, len(channels)):
        winograd.forward(plan, arrangement.channels_last(plan, x), filters, y, channels, convolution)
    elif pooled:
        unpooled = plan.new(Spec((*y.shape[:2], *convolution.unpooled_sides(x.shape[2:])), y.dtype, True))
        convolve_into(plan, x, filters, residual, unpooled, channels, convolution._replace(pooling=None))
        pooling.forward(plan, unpooled, y, pooled)
    elif is_transposed:
        patches, parts = transposed.as_convolutions(plan, filters, y, convolution)
        for own_filters, own_channels, own in parts:
            convolve_into(plan, x, own_filters, None, patches, own_channels, own)
        transposed.spread_patches(plan, patches, y, window.stride)
    else:
        after_sums = epilogue.describe(y.shape[1], channels, bool(residual), activation)
        if is_depthwise:
            x = arrangement.channels_last(plan, x)
            launch = depthwise.launch(x.spec, y.spec, window, groups, after_sums)
            weights = plan.packed(filters.weight, depthwise.pack, groups)
        else:
            x = _padded(plan, x, y, window)
            in_int16 = in_int16 and direct.gains_from_int16(x.spec, window, groups, len(channels))
            launch = direct.launch(x.spec, y.spec, window, groups, after_sums, in_int16)
            weights = plan.packed(filters.weight, direct.pack, groups, in_int16)
        residual = arrangement.channels_last(plan, residual) if residual else x
        plan.add(launch, x, residual, y, weights, *epilogue.bias_and_slopes(plan, filters, activation))


def forward(
    plan: Plan, x: Buffer, filters: Filters, residual: Buffer | None, y: Buffer, convolution: Convolution, records: bool
) -> Buffer | None:
    """If it `records`, it gives the ReLU mask that the backward needs, if that needs one."""
    if records:
        mask = winograd.new_mask(plan, y, convolution)
        winograd.forward(plan, arrangement.channels_last(plan, x), filters, y, range(y.shape[1]), convolution, mask)
        return mask
    convolve_into(plan, x, filters, residual, y, range(y.shape[1]), convolution)
    return None


def backward(
    plan: Plan, weight: Operand, mask: Buffer | None, dys: list[Buffer], dx: Buffer, convolution: Convolution
) -> None:
    """The result's gradient is the sum of one or two `dys`."""
    if dx.channels_last or dx.spec.positions == 1 or dx.spec.channels == 1:
        winograd.backward(plan, weight, mask, dys, dx, convolution)
    else:
        winograd.backward(plan, weight, mask, dys, own := plan.new(dx.spec._replace(channels_last=True)), convolution)
        arrangement.transpose(plan, own, dx)
