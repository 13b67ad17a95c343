"""Checks of a layer's settings and bottoms, with errors that name the layer; and arithmetic on shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse.net.limits import Shape, show

count = math.prod  # Of the values in a shape.
MANY = 1 << 30
BLAMED = ValueError, RuntimeError, IndexError, OverflowError


class Blame(NamedTuple):
    """A context in which an error comes to name a layer."""

    layer_name: str
    layer_type: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, BLAMED):
            raise named(error, self) from error


def named(error: Exception, layer: Any) -> Exception:
    """The error with the layer's name in front, unless it has one already."""
    prefix = (
        f"layer {layer.layer_name!r} ({layer.layer_type}): " if layer and not str(error).startswith("layer ") else ""
    )
    if isinstance(error, torch.OutOfMemoryError):
        return torch.OutOfMemoryError(f"{prefix}{error}")
    return ValueError(prefix + str(error).partition("\n")[0])


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def require_axes(shape: Shape, least: int, most: int = MANY) -> None:
    if not least <= len(shape) <= most:
        raise ValueError(f"it needs {least}{' or more' * (most > least)} axes, but its bottom is {show(shape)}")


def require_same(*shapes: Shape, by: Callable[[Shape], object] = tuple) -> None:
    if len(shapes) > 1 and len(set(map(by, shapes))) > 1:
        raise ValueError(f"its bottoms do not match: {', '.join(map(show, shapes))}")


def axis_of(axis: int, shape: Sequence[int]) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is outside its bottom of {show(tuple(shape))}")
    return axis % len(shape)


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def indices(x: Tensor, size: int, what: str, ignored: Tensor | None = None) -> Tensor:
    """Floats as indices below `size`, with 0 for those that are `ignored`."""
    whole = x.detach().long() if ignored is None else x.detach().long().masked_fill(ignored, 0)
    if not torch.compiler.is_compiling() and (outside := whole[(whole < 0) | (whole >= size)]).numel():
        raise ValueError(f"{what} must be from 0 to {size - 1}, got {int(outside[0])}")
    return whole
