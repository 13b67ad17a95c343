"""Operations that only pick values: parts of the channels, the channels in another order, and a crop."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation


class _Split(Operation):
    name = "split"

    def reference(self, x: Tensor, sizes: tuple[int, ...]) -> Any:
        return x.split(sizes, 1) if len(sizes) > 1 else x

    def outputs(self, x: Any, sizes: tuple[int, ...]) -> Sequence[Spec]:
        return [Spec((x.shape[0], size, *x.shape[2:]), x.dtype, len(x.shape) > 2) for size in sizes]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        fits = min(arguments[0]) > 0 and inputs[0].shape[1:2] == (sum(arguments[0]),)
        return fits and super().has_kernel(inputs, arguments, needs_gradient)


class _Shuffle(Operation):
    name = "shuffle"

    def reference(self, x: Tensor, groups: int) -> Tensor:
        return x.unflatten(1, (groups, x.shape[1] // groups)).transpose(1, 2).flatten(1, 2)

    def outputs(self, x: Any, groups: int) -> Sequence[Spec]:
        return [Spec(x.shape, x.dtype, len(x.shape) > 2)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        fits = len(inputs[0].shape) > 1 and inputs[0].shape[1] % arguments[0] == 0
        return fits and super().has_kernel(inputs, arguments, needs_gradient)


class _Crop(Operation):
    name = "crop"

    def reference(self, x: Tensor, corner: tuple[int, int], sides: tuple[int, ...]) -> Tensor:
        return x.narrow(2, corner[0], sides[0]).narrow(3, corner[1], sides[1])

    def outputs(self, x: Any, corner: tuple[int, int], sides: tuple[int, ...]) -> Sequence[Spec]:
        return [Spec((*x.shape[:2], *sides), x.dtype, True)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        spans = zip(*arguments, inputs[0].shape[2:], strict=False)
        fits = len(inputs[0].shape) == 4 and all(0 <= start < start + side <= size for start, side, size in spans)
        return fits and super().has_kernel(inputs, arguments, needs_gradient)


split, shuffle, crop = _Split(), _Shuffle(), _Crop()
