"""A transposed convolution without dilation, as plain ones.

The result is cut into *patches* of stride by stride pixels, and each place in a patch is a convolution of its own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.descriptions import Convolution, Filters, Window
from demitasse.backends.geometry import ceil_div
from demitasse.backends.numba.copies import copying, padding
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec


def _reach(size: int, stride: int, pad: int) -> tuple[int, int]:
    """How many inputs before and after its own a patch depends on."""
    return (size - 1 - pad) // stride, (stride - 1 + pad) // stride


def _by_place(weight: Tensor, axis: int, stride: int, pad: int) -> Tensor:
    """Along one axis: a kernel for each place in a patch, on a new first axis."""
    size = weight.shape[axis]
    before, after = _reach(size, stride, pad)
    places, steps = torch.arange(stride, device="cpu"), torch.arange(-before, after + 1, device="cpu")
    taps = places[:, None] + pad - stride * steps
    taps = taps.where((taps >= 0) & (taps < size), size)
    return F.pad(weight.movedim(axis, -1), (0, 1))[..., taps].movedim(-2, 0).movedim(-1, axis)


def _all_places(weight: Tensor, window: Window, groups: int) -> Tensor:
    """`(places, outputs, inputs of a group, height, width)`."""
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    weight = _by_place(weight, -1, window.stride[1], window.pad[1])
    return _by_place(weight, -2, window.stride[0], window.pad[0]).flatten(0, 1)


def as_convolutions(
    plan: Plan, filters: Filters, y: Buffer, convolution: Convolution
) -> tuple[Buffer, list[tuple[Filters, range, Convolution]]]:
    """A buffer that has a patch in each pixel, and the convolutions that fill its channels."""
    window, groups, outputs = convolution.window, convolution.groups, y.shape[1]
    (top, bottom), (left, right) = map(_reach, window.kernel, window.stride, window.pad)
    own = convolution._replace(
        window=Window((top + bottom + 1, left + right + 1), (1, 1), (top, left)), transposed=False
    )
    places, weights = window.stride[0] * window.stride[1], plan.packed(filters.weight, _all_places, window, groups)
    patches = plan.new(Spec((y.shape[0], places * outputs, *map(ceil_div, y.shape[2:], window.stride)), y.dtype, True))
    if groups == 1:  # One wide convolution is quicker than many narrow ones.
        repeated = [v if v is None else plan.packed(v, Tensor.repeat, places) for v in (filters.bias, filters.slopes)]
        return patches, [(Filters(plan.packed(weights, Tensor.flatten, 0, 1), *repeated), range(places * outputs), own)]
    return patches, [
        (filters._replace(weight=plan.packed(weights, Tensor.select, 0, n)), range(n * outputs, (n + 1) * outputs), own)
        for n in range(places)
    ]


def spread_patches(plan: Plan, patches: Buffer, y: Buffer, stride: tuple[int, ...]) -> None:
    (batch, pitch, height, width), (down, across) = patches.shape, stride
    spec, run = Spec((batch, y.shape[1], height * down, width * across), y.dtype, True), pitch // down
    whole = y if spec.shape == y.shape else plan.new(spec)
    grids = (0, width * pitch, run, pitch), (0, width * pitch, width * run, run)
    plan.add(copying.runs((batch * height, down, width, run), *grids), patches, whole)
    if whole is not y:
        plan.add(padding.launch(spec, y.spec, 0, 0), whole, y)
