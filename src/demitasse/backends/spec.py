"""The two memory layouts that kernels read in place: contiguous, and channels-last, where axis 1 varies fastest."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    """Whether `x` is channels-last, or a slice of such a tensor."""
    return not x.is_contiguous() and x.ndim > 2 and x.stride(1) == 1 and x.shape[1] > 1 and math.prod(x.shape[2:]) > 1


def is_dense(x: Tensor, channels_last: bool) -> bool:
    return (x.movedim(1, -1) if channels_last else x).is_contiguous()


def dense(x: Tensor, channels_last: bool) -> Tensor:
    """`x` without gaps in the given layout: its own memory if it is so already."""
    if not channels_last:
        return x.contiguous()
    if x.ndim == 4:
        return x.contiguous(memory_format=torch.channels_last)
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


class Spec(NamedTuple):
    """All that a launch needs to know of a dense tensor, apart from its address."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    channels_last: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> list[int]:
        axes = (0, *range(2, len(self.shape)), 1) if self.channels_last else range(len(self.shape))
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(axes):
            strides[axis] = step
            side = self.shape[axis]
            step = step * ((side or 1) if type(side) is int else torch.sym_max(side, 1))
        return strides

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def positions(self) -> int:
        """The number of values in a plane."""
        return math.prod(self.shape[2:])

    @property
    def position_stride(self) -> int:
        return self.channels if self.channels_last else 1

    @property
    def channel_stride(self) -> int:
        return 1 if self.channels_last else self.positions


def has_gpu_bfloat16(device: torch.device) -> bool:
    """Whether it is a CUDA device that multiplies bfloat16, which came with Ampere."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The type that values stored as `dtype` are computed in."""
    return torch.float64 if dtype == torch.float64 else torch.float32
