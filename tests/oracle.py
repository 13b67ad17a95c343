"""Comparing a back end with the reference in float64."""

import functools
import math
import os
from contextlib import contextmanager
from unittest import mock

import pytest
import torch

import demitasse as dt
from demitasse import backends
from demitasse.backends import pool
from demitasse.ops import operation

ON_GPU = torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1"


def needs(backend):
    """Skips a test where the back end cannot run, and says why."""
    description = backends.describe(backend)
    return pytest.mark.skipif("tensors" not in description, reason=description)


KERNELS = ["numba", *(pytest.param(name, marks=needs(name)) for name in ("triton", "opencl"))]
BACKENDS = [*KERNELS, "reference"]
CPU_BACKENDS = [backend for backend in BACKENDS if not (ON_GPU and backend is KERNELS[1])]
_FENCE = 128


def assert_close(got, expected):
    """Equal to one rounding in the result's type, after an error of the working type against the largest value."""
    assert got.shape == expected.shape
    tolerance = 1e-12 if got.dtype == torch.float64 else 1e-5
    finite = expected[expected.isfinite()]
    scale = finite.abs().max().item() if finite.numel() else 0.0
    info = torch.finfo(got.dtype)
    expected = torch.where(expected.to(got.dtype).isinf(), expected * math.inf, expected).cpu()
    atol = tolerance * scale + info.tiny * info.eps
    torch.testing.assert_close(got.double().cpu(), expected, rtol=info.eps, atol=atol, equal_nan=True)


@contextmanager
def fresh_plans():
    """For a test that patches what plans are made from."""
    operation.prepare.cache_clear()
    try:
        yield
    finally:
        operation.prepare.cache_clear()


@contextmanager
def fenced_outputs():
    """New buffers start as NaN, and a kernel that writes outside one fails the test."""
    fences = []

    def empty(spec, device, _):
        first = math.nan if spec.dtype.is_floating_point else -1
        memory = torch.full((spec.size + 2 * _FENCE,), first, dtype=spec.dtype, device=device)
        memory[:_FENCE] = memory[-_FENCE:] = 7
        fences.extend([memory[:_FENCE], memory[-_FENCE:]])
        return memory.new_empty(0).set_(memory.untyped_storage(), _FENCE, spec.shape, spec.strides)

    def allocator(spec, device):
        return functools.partial(empty, spec, device)

    with mock.patch.multiple(pool, allocator=allocator, like_allocator=allocator), fresh_plans():
        yield
    assert all((fence == 7).all() for fence in fences)


def placed(x, backend):
    """`x`, with its strides, on the device that the back end runs on here."""
    if not (ON_GPU and backend == "triton"):
        return x
    memory = x.new_empty(0).set_(x.untyped_storage()).cuda()
    return memory.as_strided(x.shape, x.stride(), x.storage_offset())


def forward(function, x, backend):
    with dt.use_backend(backend):
        return function(placed(x, backend)).cpu()


def forward_and_backward(function, x, backend, dy=None):
    x = placed(x.detach(), backend).requires_grad_()
    before = x.detach().clone()
    with dt.use_backend(backend):
        y = function(x)
    if dy is None:
        dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    dy = dy.to(y)
    (dx,) = torch.autograd.grad(y, x, dy)
    torch.testing.assert_close(x.detach(), before, rtol=0, atol=0, equal_nan=True)
    return y.detach().cpu(), dy.cpu(), dx.cpu()


def assert_matches_reference(function, x, backend):
    with fenced_outputs():
        y, dy, dx = forward_and_backward(function, x, backend)
    expected_y, _, expected_dx = forward_and_backward(function, x.cpu().double().contiguous(), "reference", dy)
    assert_close(y, expected_y)
    assert_close(dx, expected_dx)
    return y, dx
