"""Comparing a back end with the reference in float64."""

import functools
import math
from contextlib import contextmanager
from unittest import mock

import torch

import demitasse as dt
from demitasse.backends import pool
from demitasse.ops import _define

BACKENDS = ("numba", "reference")
_FENCE = 128


def assert_close(got, expected, tolerance=None):
    """Equal to one rounding in the result's type, after an error of the working type against the largest value."""
    assert got.shape == expected.shape
    tolerance = tolerance or (1e-12 if got.dtype == torch.float64 else 1e-5)
    finite = expected[expected.isfinite()]
    scale = finite.abs().max().item() if finite.numel() else 0.0
    info = torch.finfo(got.dtype)
    expected = torch.where(expected.to(got.dtype).isinf(), expected * math.inf, expected).cpu()
    atol = tolerance * scale + info.tiny * info.eps
    torch.testing.assert_close(got.double().cpu(), expected, rtol=info.eps, atol=atol, equal_nan=True)


@contextmanager
def fenced_outputs():
    """New buffers start as NaN, and a kernel that writes outside one fails the test."""
    fences = []

    def empty(spec, x):
        memory = torch.full((spec.size + 2 * _FENCE,), math.nan, dtype=spec.dtype, device=x.device)
        memory[:_FENCE] = memory[-_FENCE:] = 7
        fences.extend([memory[:_FENCE], memory[-_FENCE:]])
        return memory.new_empty(0).set_(memory.untyped_storage(), _FENCE, spec.shape, spec.strides)

    allocator = mock.patch.object(pool, "allocator", lambda spec, *_: functools.partial(empty, spec))
    with allocator, mock.patch.object(_define, "_plans", {}):
        yield
    assert all((fence == 7).all() for fence in fences)


def forward_and_backward(function, x, backend, dy=None):
    x = x.detach().requires_grad_()
    with dt.use_backend(backend):
        y = function(x)
    if dy is None:
        dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    dy = dy.to(y)
    return y.detach(), dy, torch.autograd.grad(y, x, dy)[0]


def assert_matches_reference(function, x, backend, tolerance=None):
    before = x.clone()
    with fenced_outputs():
        y, dy, dx = forward_and_backward(function, x, backend)
    expected_y, _, expected_dx = forward_and_backward(function, x.cpu().double().contiguous(), "reference", dy)
    assert_close(y, expected_y, tolerance)
    assert_close(dx, expected_dx, tolerance)
    torch.testing.assert_close(x, before, rtol=0, atol=0, equal_nan=True)
    return y, dx
