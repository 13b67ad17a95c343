"""Blobs: arrays that a program may hold and write to, and that are made only when it asks for them."""

import math
import operator
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.pool import CPU
from demitasse.net import limits
from demitasse.net.formats.weights import Array
from demitasse.net.limits import Shape

Deferred = tuple[Callable[[int], Tensor], int]  # What computes a value, and which.


class Slot:
    """A blob's data or its diff. Once `array` exists, it is the truth, and is kept up to date."""

    def __init__(self, first: float = 0.0) -> None:
        self.array: Array | None = None
        self.pending: Tensor | Deferred | None = None
        self._first = first

    @property
    def is_zero(self) -> bool:
        return self.array is None and self.pending is None and not self._first

    def tensor(self, shape: Shape, device: torch.device | None = None) -> Tensor:
        """The values, in memory that the program cannot write to."""
        if self.array is not None:
            return torch.from_numpy(self.array).to(device or CPU, copy=True)
        if isinstance(self.pending, tuple):
            self.pending = self.pending[0](self.pending[1])
        x = torch.full(shape, self._first, dtype=torch.float32, device=CPU) if self.pending is None else self.pending
        return x.to(device)

    def exposed(self, shape: Shape) -> Array:
        if self.array is None:
            self.array = np.array(self.tensor(shape).numpy(force=True), np.float32, order="C")
            self.pending = None
        return self.array

    def put(self, x: Tensor | None) -> None:
        """None stands for zeros."""
        if self.array is None:
            self.pending = x
        elif x is None:
            self.array.fill(0)
        else:
            torch.from_numpy(self.array).copy_(x.detach())

    def fill(self, shape: Shape, values: ArrayLike) -> None:
        """Makes no `array`, which a forward would have to copy again."""
        target = np.empty(shape, np.float32) if self.array is None else self.array
        target[...] = values
        self.pending = torch.from_numpy(target) if self.array is None else None

    def reshape(self, old: Shape, new: Shape) -> None:
        keeps = math.prod(old) == math.prod(new)
        self.array = self.array.reshape(new) if keeps and self.array is not None else None
        self.pending = self.pending.reshape(new) if keeps and isinstance(self.pending, Tensor) else None


class Blob:
    """`data` and `diff` are views, which the next forward or backward overwrites."""

    def __init__(self, shape: Shape = (0,), loss_weight: float = 0.0) -> None:
        self._shape, self.values, self.gradient = shape, Slot(), Slot(loss_weight)

    @property
    def data(self) -> Array:
        return self.values.exposed(self.shape)

    @property
    def diff(self) -> Array:
        return self.gradient.exposed(self.shape)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _side(self, axis: int) -> int:
        return (*self.shape, 1, 1, 1, 1)[axis]

    num, channels = property(lambda self: self._side(0)), property(lambda self: self._side(1))
    height, width = property(lambda self: self._side(2)), property(lambda self: self._side(3))

    def reshape(self, *dims: int) -> None:
        shape = tuple(map(operator.index, dims))
        if shape != self._shape:
            limits.check_blob("the blob", shape)
            self.values.reshape(self._shape, shape)
            self.gradient.reshape(self._shape, shape)
            self._shape = shape

    def defer(self, shape: Shape, source: Deferred) -> None:
        if shape != self._shape:
            self.reshape(*shape)
        self.values.pending = source

    def put(self, x: Tensor) -> None:
        if x.shape != self._shape:
            self.reshape(*x.shape)
        self.values.put(x)


class Weight(Blob):
    """A layer's blob. On the CPU, `data` is the very memory that the layer reads."""

    def __init__(self, tensor: Tensor, before_exposing: Callable[[], None]) -> None:
        super().__init__()
        self.tensor, self._before_exposing = tensor, before_exposing

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def data(self) -> Array:
        if self.values.array is None:
            self._before_exposing()
            self.values.array = self.tensor.numpy(force=True)
        return self.values.array

    def reshape(self, *dims: int) -> None:
        if dims != self.shape:
            raise InputError("a layer's blob cannot change its shape: change the prototxt")

    def upload(self) -> None:
        """Bring the tensor up to date with the array, after either has changed or the net has moved."""
        if self.values.array is not None:
            self.tensor.data = torch.from_numpy(self.values.array).to(self.tensor.device)

    def download(self) -> None:
        if not self.tensor.is_cpu and self.values.array is not None:
            self.values.put(self.tensor)
