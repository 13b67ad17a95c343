"""Brings a buffer into the layout that a kernel reads. A copy is made once, however many launches need it."""

from collections.abc import Sequence

from demitasse.backends.numba.copies import copying, padding
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec

_FEW_CHANNELS = 4  # Up to these, the kernel that pads also changes the layout.


def transpose(plan: Plan, x: Buffer, y: Buffer) -> None:
    """From one layout to the other."""
    sides = (x.spec.channels, x.spec.positions) if y.channels_last else (x.spec.positions, x.spec.channels)
    plan.add(copying.transposed(x.shape[0], *sides), x, y)


def _in_layout(plan: Plan, x: Buffer, channels_last: bool) -> Buffer:
    if x.channels_last == channels_last:
        return x
    if x.spec.positions == 1 or x.spec.channels == 1:
        return x.viewed(x.shape, channels_last)
    spec, key = Spec(x.shape, x.dtype, channels_last), (x.number, x.spec)
    if key not in plan.copies:
        transpose(plan, x, y := plan.new(spec))
        plan.copies[key] = y.number
    return Buffer(plan, plan.copies[key], spec)


def contiguous(plan: Plan, x: Buffer) -> Buffer:
    return _in_layout(plan, x, False)


def channels_last(plan: Plan, x: Buffer) -> Buffer:
    if not x.channels_last and len(x.shape) == 4 and 1 < x.shape[1] <= _FEW_CHANNELS:
        return padded(plan, x, (0, 0), x.shape[2:])
    return _in_layout(plan, x, True)


def padded(plan: Plan, x: Buffer, pad: Sequence[int], sides: Sequence[int]) -> Buffer:
    """`x` as channels-last, with zeros above it and to its left, and then on to the given height and width.

    A negative pad, or a short side, cuts it.
    """
    if not x.channels_last:
        is_cut = min(*pad, *(new - before - old for new, before, old in zip(sides, pad, x.shape[2:], strict=True))) < 0
        if is_cut or not 1 < x.shape[1] <= _FEW_CHANNELS:
            x = channels_last(plan, x)
    spec = Spec((*x.shape[:2], *sides), x.dtype, True)
    if spec == x.spec and not any(pad):
        return x
    if (key := (x.number, x.spec, spec, *pad)) not in plan.copies:
        y = plan.new(spec)
        plan.add(padding.launch(x.spec, spec, *pad), x, y)
        plan.copies[key] = y.number
    return Buffer(plan, plan.copies[key], spec)


def copy_channels(plan: Plan, x: Buffer, y: Buffer, source: range, target: int) -> None:
    """Into the channels-last `y`, from its channel `target` on."""
    x, pitch = channels_last(plan, x), x.shape[1]
    grids = (source.start, pitch, 0, 0), (target, y.shape[1], 0, 0)
    plan.add(copying.runs((x.spec.size // pitch, 1, 1, len(source)), *grids), x, y)


def copied(plan: Plan, x: Buffer) -> Buffer:
    y = plan.new(x.spec)
    plan.add(copying.runs((1, 1, 1, x.spec.size), (0, 0, 0, 0), (0, 0, 0, 0)), x, y)
    return y
