"""Checks of the layers' arguments. Each error names the argument and its value."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils.dlpack import from_dlpack

from demitasse._support.errors import InputError

Data = TypeVar("Data", Tensor, NDArray[Any])

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_NARROW_INTEGERS = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16)
_WIDE_INTEGERS = (torch.int32, torch.uint32, torch.int64, torch.uint64)  # More digits than float32 has.


def _from_array(name: str, array: NDArray[Any]) -> Tensor:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array: fill it first")
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise TypeError(f"{name} must hold floats or integers, got {array.dtype}")
    viewable = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (viewable and array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    # `from_numpy` warns of a read-only array, which no layer writes to.
    return torch.from_numpy(array) if array.flags.writeable else from_dlpack(array)


def tensor(name: str, x: Tensor | NDArray[Any], least_axes: int) -> Tensor:
    """`x` as a tensor of floats, which keep the digits of integers."""
    if not isinstance(x, Tensor):
        if not isinstance(x, np.ndarray):
            raise TypeError(f"{name} must be a tensor or a NumPy array, got {type(x).__name__}")
        x = torch.from_numpy(x) if is_compiling() else _from_array(name, x)
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a {'nested' if x.is_nested else x.layout} one")
    if x.ndim < least_axes:
        raise InputError(f"{name} must have {least_axes} or more axes, got shape {tuple(x.shape)}")
    if x.dtype in _FLOATS:
        return x
    if x.dtype in _WIDE_INTEGERS:
        return in_float64(x)
    if x.dtype not in _NARROW_INTEGERS:
        raise TypeError(f"{name} must hold 16-, 32- or 64-bit floats or integers, got {x.dtype}")
    return x.to(torch.float32)


def in_float64(x: Tensor) -> Tensor:
    return (x.cpu() if x.is_mps else x).double()  # Apple's GPUs have no float64.


def like[Given: (Tensor, NDArray[Any])](given: Given, y: Tensor) -> Given:
    """`y` as the kind of array that was given; for integers, in float32."""
    if isinstance(given, Tensor):
        return y if y.dtype is not torch.float64 or given.is_floating_point() else y.float().to(given.device)
    if y.dtype is torch.float64:
        is_float = torch.from_numpy(given).is_floating_point() if is_compiling() else given.dtype.kind == "f"
        y = y if is_float else y.float()
    return y.numpy(force=True)


def number(name: str, value: Any) -> float:
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {value!r}")
        value = float(value)
    if not -math.inf < value < math.inf:
        raise InputError(f"{name} must be finite, got {value!r}")
    return value


def positive(name: str, value: Any) -> float:
    if type(value) is float and 0 < value < math.inf:
        return value
    if number(name, value) <= 0:
        raise InputError(f"{name} must be greater than 0, got {value!r}")
    return float(value)


def integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value is True or value is False:
        return value
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
