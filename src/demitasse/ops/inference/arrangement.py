"""Moving values: changes of layout, padding and cropping, and copies of channels."""

from collections.abc import Sequence

from demitasse.backends.layout import Spec
from demitasse.backends.program import Buffer, Program
from demitasse.ops.inference import kernels

_FEW_CHANNELS = 4  # Up to these, the kernel that pads also changes the layout.


def viewed(x: Buffer, shape: tuple[int, ...], interleaved: bool) -> Buffer:
    return Buffer(x.number, Spec(shape, x.spec.dtype, interleaved))


def _in_layout(program: Program, x: Buffer, interleaved: bool) -> Buffer:
    shape, _, is_interleaved = spec = x.spec
    if is_interleaved == interleaved:
        return x
    if spec.positions == 1 or spec.channels == 1:
        return viewed(x, shape, interleaved)
    if (y := program.copies.get(x)) is None:
        y = program.copies[x] = program.new(shape, interleaved)
        sides = (spec.channels, spec.positions) if interleaved else (spec.positions, spec.channels)
        program.add(kernels("copying").transposed(shape[0], *sides), x, y)
    return y


def planar(program: Program, x: Buffer) -> Buffer:
    return _in_layout(program, x, False)


def interleaved(program: Program, x: Buffer) -> Buffer:
    if not x.spec.interleaved and len(x.spec.shape) == 4 and 1 < x.spec.channels <= _FEW_CHANNELS:
        return framed(program, x, (0, 0), x.spec.shape[2:])
    return _in_layout(program, x, True)


def framed(program: Program, x: Buffer, pad: Sequence[int], sides: Sequence[int]) -> Buffer:
    """`x` as channels-last, with zeros above it and to its left, and then on to the given height and width.

    A negative pad, or a short side, cuts it.
    """
    if not x.spec.interleaved:
        is_cut = (
            min(*pad, *(new - before - old for new, before, old in zip(sides, pad, x.spec.shape[2:], strict=True))) < 0
        )
        x = x if 1 < x.spec.channels <= _FEW_CHANNELS and not is_cut else interleaved(program, x)
    shape = (*x.spec.shape[:2], *sides)
    if x.spec.interleaved and shape == x.spec.shape and not any(pad):
        return x
    if (y := program.copies.get(key := (x, shape, *pad))) is None:
        y = program.copies[key] = program.new(shape)
        program.add(kernels("staging").forward(x.spec, y.spec, *pad), x, y)
    return y


def copy_channels(
    program: Program, x: Buffer, y: Buffer, count: int, source: int, target: int, groups: int = 1
) -> None:
    """From channel `source` on to channel `target` on. The `groups` of `x` are dealt out in turn."""
    x, pitch = interleaved(program, x), x.spec.channels
    counts = (x.spec.size // pitch, 1, 1, count) if groups == 1 else (x.spec.size // pitch, groups, count // groups, 1)
    grids = (source, pitch, count // groups, 1), (target, y.spec.channels, 1, groups)
    program.add(kernels("copying").runs(counts, *grids), x, y)


def copied(program: Program, x: Buffer) -> Buffer:
    y = program.new(x.spec.shape, x.spec.interleaved)
    program.add(kernels("copying").runs((1, 1, 1, x.spec.size), (0, 0, 0, 0), (0, 0, 0, 0)), x, y)
    return y


def unfolded(program: Program, x: Buffer, down: int, across: int) -> Buffer:
    """Each channels-last pixel of `x` holds a patch of `down` by `across` pixels."""
    batch, pitch, height, width = x.spec.shape
    y, run = program.new((batch, pitch // (down * across), height * down, width * across)), pitch // down
    grids = (0, width * pitch, run, pitch), (0, width * pitch, width * run, run)
    program.add(kernels("copying").runs((batch * height, down, width, run), *grids), x, y)
    return y
