"""What is particular to the OpenCL back end."""

import dataclasses
import importlib
import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import demitasse as dt
from tests.cases import LAYOUTS, TESTED, case
from tests.oracle import assert_matches_reference, forward, needs
from tests.processes import forks, python

pytestmark = needs("opencl")


@pytest.fixture
def host():
    return importlib.import_module("demitasse.backends.opencl.host")


def pretend(host, tuning=None, **facts):
    """The real device, with other facts about it."""
    real = host.device()
    names = (
        "name",
        "double_fp_config",
        "single_fp_config",
        "host_unified_memory",
        "max_mem_alloc_size",
        "max_work_group_size",
    )
    handle = mock.Mock()
    handle.configure_mock(**{name: getattr(real.handle, name) for name in names} | facts)
    return mock.patch.object(
        host, "_open", lambda: dataclasses.replace(real, handle=handle, tuning=tuning or real.tuning)
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", TESTED, ids=str)
def test_the_settings_for_a_gpu_give_the_same_results(case, host):
    with pretend(host, host.GPU, host_unified_memory=False):
        for layout in LAYOUTS[:2]:
            assert_matches_reference(case, case.input(layout=layout), "opencl")


@pytest.mark.parametrize(
    "case", [case("mvn", 1, 3, 91, 211), case("gram", 1, 70, 9, 11), case("tv_loss", 3, 67, 91)], ids=str
)
def test_no_group_is_larger_than_its_kernel_allows(case, host):
    groups, real = [], host.cl.enqueue_nd_range_kernel

    def spy(queue, kernel, items, group):
        groups.append(math.prod(group))
        return real(queue, kernel, items, group)

    with (
        pretend(host, host.GPU),
        mock.patch.object(host, "_group_limit", lambda _: 48),
        mock.patch.object(host.cl, "enqueue_nd_range_kernel", spy),
    ):
        assert_matches_reference(case, case.input(), "opencl")
    assert max(groups) == 32


def test_a_device_that_shares_memory_works_in_the_tensors(host):
    x, addresses, real = torch.rand(2, 3, 50), [], host.cl.enqueue_map_buffer

    def spy(*arguments):
        mapped, event = real(*arguments)
        addresses.append(mapped.ctypes.data)
        return mapped, event

    with mock.patch.object(host.cl, "enqueue_map_buffer", spy):
        y = forward(dt.lrn, x, "opencl")
    assert addresses == [y.data_ptr()]


def test_four_threads_share_the_device():
    inputs = [TESTED[1].input() + n for n in range(16)]
    expected = [forward(dt.mvn, x, "opencl") for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: forward(dt.mvn, x, "opencl"), inputs * 4))
    torch.testing.assert_close(results, expected * 4, rtol=0, atol=0)


def test_the_devices_limits_are_errors_that_say_what_to_do(host):
    with pretend(host, double_fp_config=0), pytest.raises(TypeError, match="has no float64: use float32"):
        forward(dt.lrn, torch.ones(1, 2, 3, 77, dtype=torch.float64), "opencl")
    with (
        pretend(host, max_mem_alloc_size=100),
        pytest.raises(ValueError, match=r"at most 100 bytes .* split the batch"),
    ):
        forward(dt.lrn, torch.ones(1, 2, 3, 78), "opencl")


def _normalize():
    return forward(dt.mvn, torch.ones(1, 2, 3), "opencl")


@forks
def test_a_forked_child_gets_an_error_and_does_not_hang():
    _normalize()
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(OSError, match="'spawn'"):
        pool.apply_async(_normalize).get(60)


@pytest.mark.parametrize(
    ("prelude", "environment", "words"),
    [
        ("", {"OCL_ICD_VENDORS": "/nonexistent"}, "install your GPU maker's OpenCL driver"),
        ("", {"PYOPENCL_CTX": "no such platform"}, "check PYOPENCL_CTX"),
        ("import sys; sys.modules['pyopencl'] = None", {}, "with its extra [opencl]"),
    ],
)
def test_what_is_missing_is_named(prelude, environment, words):
    code = "\nimport torch, demitasse as dt\ntry: dt.lrn(torch.ones(1, 1))\nexcept OSError as error: print(error)"
    assert words in python("-c", prelude + code, DEMITASSE_BACKEND="opencl", **environment)


def test_info_lists_the_devices():
    assert "PYOPENCL_CTX=0:0" in python("-m", "demitasse", "info")
