"""The table of cases, on every back end."""

import itertools
from unittest import mock

import pytest
import torch

import demitasse as dt
from demitasse import backends
from demitasse.ops import _define
from demitasse.ops._define import Operation
from tests.cases import DTYPES, LAYOUTS, TESTED, TIMED
from tests.oracle import BACKENDS, KERNELS, assert_matches_reference, fenced_outputs, forward_and_backward, placed


def layouts(case, dtype, backend):
    """Triton's interpreter is slow, so there the other types each take one layout of a large case."""
    if backend != "triton" or torch.cuda.is_available() or dtype == torch.float32:
        return LAYOUTS
    return LAYOUTS[:2] if case.size < 2000 else [LAYOUTS[DTYPES.index(dtype) % 2]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("case", TESTED, ids=str)
def test_matches_the_float64_reference(case, dtype, backend):
    for layout in layouts(case, dtype, backend):
        x = case.input(dtype, layout)
        y, dx = assert_matches_reference(case, x, backend)
        sums = case.layer in ("gram", "tv_loss")
        assert y.dtype == (torch.float32 if sums and dtype.itemsize == 2 else dtype)
        assert dx.dtype == dtype
        if layout == "channels_last" and x.ndim > 2 and not sums:
            assert y.movedim(1, -1).is_contiguous()


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("case", TESTED, ids=str)
def test_kernels_do_not_fall_back_to_the_reference(case, backend):
    x = placed(case.input(), backend).requires_grad_()
    with mock.patch.object(Operation, "_by_reference", side_effect=AssertionError), dt.use_backend(backend):
        case(x).sum().backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("case", TESTED + [case for case in TIMED if case.size < 1_000_000], ids=str)
def test_any_number_of_threads_gives_the_same_bits(case, threads):
    for layout, dtype in itertools.product(LAYOUTS[:2], DTYPES[:2]):
        x = case.input(dtype, layout)
        threads(1)
        expected = assert_matches_reference(case, x, "numba")
        for count in (2, 7):
            threads(count)
            with fenced_outputs():
                y, _, dx = forward_and_backward(case, x, "numba")
            torch.testing.assert_close((y, dx), expected, rtol=0, atol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", [case for case in TESTED if len(case.shape) == 4], ids=str)
def test_an_empty_axis_gives_an_empty_or_zero_result(case, backend):
    by_channel = "input_mean" in case.arguments or "ignore_channels" in case.arguments
    for axis in (0, 2, 3) if by_channel else range(4):
        x = case.input().narrow(axis, 0, 0)
        y, dx = assert_matches_reference(case, x, backend)
        assert not y.any() and dx.shape == x.shape


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("layer", [dt.lrn, dt.mvn, dt.gram, dt.tv_loss, lambda x: dt.data_normalize(x, "additive")])
def test_channels_last_is_read_in_place(layer, backend):
    x = placed(torch.randn(2, 5, 6, 7).contiguous(memory_format=torch.channels_last), backend)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile, dt.use_backend(backend):
        layer(x)
    assert "aten::clone" not in {event.name for event in profile.events()}
    with mock.patch.object(_define, "_copier", side_effect=AssertionError), dt.use_backend(backend):
        _define._plans.clear()
        layer(x)
        with pytest.raises(AssertionError):
            layer(x[..., ::2])


@pytest.mark.parametrize("case", [case for case in TESTED if len(case.shape) > 1], ids=str)
def test_a_transposed_input_matches_the_reference(case):
    assert_matches_reference(case, case.input().mT.contiguous().mT, "numba")


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("case", [TESTED[i] for i in (0, 6, 10, 17, 25, 41, 44)], ids=str)
def test_64_bit_indices_give_the_same_result(case, backend, monkeypatch):
    module = {"numba": "stencil", "triton": "launch", "opencl": "host"}[backend]
    monkeypatch.setattr(backends.kernels(backend, module), "INT32_SIZE", 0)
    assert_matches_reference(case, case.input(layout="channels_last"), backend)
