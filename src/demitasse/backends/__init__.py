"""The back ends, and which one a tensor takes.

A back end has a module for each operation that it runs, listed in its `kernels.py`. A module's `forward` takes a
`Plan`, the buffers of the inputs and of the outputs, and the checked arguments, and adds the launches that fill the
outputs. Its `backward` does the same for `(x, dy, dx)`. The buffers are dense and not empty.
"""

import functools
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.torch_private import constant_when_compiled

Name = Literal["numba", "triton", "opencl", "reference"]
NAMES = get_args(Name)
_HAS_TRITON = find_spec("triton") is not None
_INTERPRETS_TRITON = os.environ.get("TRITON_INTERPRET") == "1"
_REMEDIES = {
    "triton": "it needs Triton, which comes with PyTorch's CUDA build for Linux",
    "pyopencl": "it needs PyOpenCL: install this package with its extra [opencl]",
}


def _checked(name: str, source: str) -> str:
    if name not in NAMES:
        raise InputError(f"{source} must be one of {', '.join(map(repr, NAMES))}, got {name!r}")
    return name


class _Request(threading.local):
    def __init__(self) -> None:
        # Set here, as torch.compile does not see a class attribute of a thread-local.
        name = os.environ.get("DEMITASSE_BACKEND")
        self.name = _checked(name, "DEMITASSE_BACKEND") if name else None


_request = _Request()


@contextmanager
def use_backend(name: Name) -> Iterator[None]:
    """Run this thread's layers on the named back end, or raise where it cannot run them.

    A backward pass uses the back end of its forward pass, wherever it is called.

    >>> with dt.use_backend("reference"):
    ...     dt.mvn(torch.tensor([[[1.0, 3.0]]]))
    tensor([[[-1.,  1.]]])
    """
    previous, _request.name = _request.name, _checked(name, "the back end")
    try:
        yield
    finally:
        _request.name = previous


@functools.cache
def _tried_triton(index: int) -> bool:
    fault = kernels("triton").fault(torch.device("cuda", index))
    if fault:
        warnings.warn(f"demitasse's layers use plain PyTorch on cuda:{index}. {fault}", stacklevel=1)
    return not fault


@constant_when_compiled
def _runs_triton(index: int) -> bool:
    return _HAS_TRITON and _tried_triton(index)


def choose(x: Tensor) -> str:
    """The name of the back end for `x`."""
    name = _request.name
    if name is None:
        return "numba" if x.is_cpu else "triton" if x.is_cuda and _runs_triton(x.get_device()) else "reference"
    kind = "cuda" if name == "triton" and not _INTERPRETS_TRITON else "cpu"
    if name != "reference" and x.device.type != kind:
        raise InputError(f"the back end {name!r} runs {kind.upper()} tensors, got one on {x.device}")
    return name


def describe(backend: str) -> str:
    """What a back end runs on here, or why it cannot run."""
    if backend == "reference":
        return "plain PyTorch, on any device"
    try:
        return kernels(backend).describe()
    except OSError as error:
        return str(error)


@functools.cache
def kernels(backend: str) -> Any:
    """A back end's `kernels.py`. It is imported on first use, as each brings a compiler with it."""
    try:
        if backend == "numba":
            from demitasse.backends.numba import kernels as on_cpu

            return on_cpu
        if backend == "triton":
            from demitasse.backends.triton import kernels as on_cuda

            return on_cuda
        from demitasse.backends.opencl import kernels as on_opencl

        return on_opencl
    except ModuleNotFoundError as error:
        if error.name not in _REMEDIES:
            raise
        raise OSError(f"the back end {backend!r} is not available: {_REMEDIES[error.name]}") from None
