"""Checks of a layer's settings and bottoms, with errors that name the layer; and arithmetic on shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.net.limits import Shape, check_blob, show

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
    # What PyTorch or Python raised may be a bug of ours, whose traceback the command must not hide.
    kind = InputError if isinstance(error, InputError) else ValueError
    return kind(prefix + str(error).partition("\n")[0])


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


def require_axes(shape: Shape, least: int, most: int = MANY) -> None:
    if not least <= len(shape) <= most:
        raise InputError(f"it needs {least}{' or more' if most > least else ''} axes, but its bottom is {show(shape)}")


def require_same(*shapes: Shape, by: Callable[[Shape], object] = tuple) -> None:
    if len(shapes) > 1 and len(set(map(by, shapes))) > 1:
        raise InputError(f"its bottoms do not match: {', '.join(map(show, shapes))}")


def axis_of(axis: int, shape: Sequence[int]) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis {axis} is outside its bottom of {show(tuple(shape))}")
    return axis % len(shape)


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def indices(x: Tensor, size: int, what: str, ignored: Tensor | None = None) -> Tensor:
    """Floats as indices below `size`, with 0 for those that are `ignored`."""
    whole = x.detach().long() if ignored is None else x.detach().long().masked_fill(ignored, 0)
    if not torch.compiler.is_compiling() and (outside := whole[(whole < 0) | (whole >= size)]).numel():
        raise InputError(f"{what} must be from 0 to {size - 1}, got {int(outside[0])}")
    return whole


def per_axis(p: Any, field: str, axes: int, default: int | None, least: int) -> Shape:
    """A setting for each axis: from `field`, given once or for each, or from its `_h` and `_w`."""
    pair = [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"]
    if any(name in p.given for name in pair):
        require(field not in p.given, f"it has both {field} and {pair[0]} or {pair[1]}: keep one kind")
        require(axes == 2, f"{pair[0]} and {pair[1]} are for two axes, but it has {axes}")
        require(least == 0 or all(name in p.given for name in pair), f"it needs both {pair[0]} and {pair[1]}")
        values = tuple(getattr(p, name) for name in pair)
    elif field in p.given:
        values = getattr(p, field) if isinstance(getattr(p, field), tuple) else (getattr(p, field),)
    else:
        require(default is not None, f"it needs {field}")
        values = (default,)
    require(len(values) in (1, axes), f"it has {len(values)} of {field} for {axes} axes")
    require(least <= min(values) and max(values) < 2**20, f"{field} must be from {least} to 2**20, got {values}")
    return values * (axes // len(values))


def padded_shape(shape: Shape, padding: Shape) -> Shape:
    """`padding` is what is added to each of the last axes."""
    lead = len(shape) - len(padding)
    return *shape[:lead], *(side + more for side, more in zip(shape[lead:], padding, strict=True))


def check_padded(shape: Shape, padding: Shape) -> None:
    check_blob("its padded bottom", padded_shape(shape, padding))


def if_large(padding: Shape) -> Shape:
    """Less than this is within the slack of the check of memory."""
    return padding if max(padding) > 16 else ()
