"""The table of cases, on every back end."""

import mmap
from unittest import mock

import pytest
import torch

import demitasse as dt
from demitasse.ops import operation
from demitasse.ops.operators import PublicOperation
from tests.cases import DTYPES, LAYOUTS, TESTED, TIMED, case
from tests.oracle import (
    BACKENDS,
    KERNELS,
    assert_close,
    assert_matches_reference,
    fenced_outputs,
    forward_and_backward,
    fresh_plans,
    needs,
    placed,
)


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
    with mock.patch.object(PublicOperation, "by_reference", side_effect=AssertionError), dt.use_backend(backend):
        case(x).sum().backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [DTYPES[0], pytest.param(DTYPES[1], marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("case", TESTED + [case for case in TIMED if case.size < 1_000_000], ids=str)
def test_any_number_of_threads_gives_the_same_bits(case, dtype, threads):
    for layout in LAYOUTS[:2]:
        x = case.input(dtype, layout)
        threads(1)
        expected = assert_matches_reference(case, x, "numba")
        for count in (2, 7):
            threads(count)
            with fenced_outputs():
                y, _, dx = forward_and_backward(case, x, "numba")
            torch.testing.assert_close((y, dx), expected, rtol=0, atol=0, equal_nan=True)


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
    with mock.patch.object(operation, "_copier", side_effect=AssertionError), dt.use_backend(backend), fresh_plans():
        layer(x)
        with pytest.raises(AssertionError):
            layer(x[..., ::2])


@pytest.mark.parametrize("case", [case for case in TESTED if len(case.shape) > 1], ids=str)
def test_a_transposed_input_matches_the_reference(case):
    assert_matches_reference(case, case.input().mT.contiguous().mT, "numba")


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("case", [case("mvn", 2, 7, 401, 403), case("norm", 9, 960, 16, 16, groups=32)], ids=str)
def test_a_result_that_bypasses_the_cache_is_whole(case, layout):
    from demitasse.backends.numba.layers import rescale  # The GPU check runs this file without Numba.
    from demitasse.backends.numba.runtime import launch

    results = []
    with mock.patch.object(rescale, "written", lambda *given: results.append(launch.written(*given)) or results[-1]):
        assert_matches_reference(case, case.input(layout=layout), "numba")
    assert {type(result) for result in results} == {launch._Streamed}


INDEXED = [
    case("lrn", 2, 7, 5, 9),
    case("lrn", 2, 3, 9, 11, size=3, region="within_channel"),
    case("tv_loss", 2, 3, 9, 11),
    case("data_normalize", 2, 6, 2100, steps=["returns"], ignore_channels=[2]),
    # Numba's kernels for these have no 32-bit form; see the next test.
    case("mvn", 1, 3, 91, 211),
    case("gram", 2, 3, 4, 5),
    case("data_normalize", 3, 3, 5, 15, steps=["additive"], ignore_channels=[1]),
]


class Limit(int):
    """A limit of 0 that notes whether anything was compared with it."""

    was_read = False

    def __le__(self, size):
        self.was_read = True
        return True

    def __gt__(self, size):
        return not self <= size


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        *(("numba", each) for each in INDEXED[:4]),
        *(pytest.param(name, each, marks=needs(name)) for name in ("triton", "opencl") for each in INDEXED),
    ],
    ids=str,
)
def test_64_bit_indices_give_the_same_result(backend, case, monkeypatch, threads):
    module = {"numba": "numba.layers.stencil", "triton": "triton.launch", "opencl": "opencl.host"}[backend]
    monkeypatch.setattr(f"demitasse.backends.{module}.INT32_SIZE", limit := Limit())
    threads(13)  # Launches are cached by the number of threads, and no other test has these.
    assert_matches_reference(case, case.input(layout="channels_last"), backend)
    assert limit.was_read


@pytest.mark.slow
@pytest.mark.parametrize("layer", [case("mvn"), case("gram")], ids=str)
def test_numba_reaches_past_two_to_the_31_values(layer):
    """The input is a mapping of zeros, which takes no memory, but for its last sample. MVN's result takes 4.3 GB."""
    sample = case("mvn", 1, 2, 1 << 19).input(torch.float16)
    memory = mmap.mmap(-1, (2**11 + 1) * sample.nbytes, access=mmap.ACCESS_COPY)
    x = torch.frombuffer(memory, dtype=torch.float16).view(-1, *sample.shape[1:])
    x[-1:] = sample
    y = layer(x)
    assert_close(y[-1:], layer(sample.double()))
    assert not y[0].any() and not y[-2].any()
