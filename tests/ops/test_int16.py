"""The convolutions' products in 16-bit integers, against PyTorch's in float64."""

import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from demitasse.backends.descriptions import Convolution, Filters, Window
from demitasse.backends.numba import host
from demitasse.backends.numba.runtime.launch import Launch
from demitasse.ops.nets.convolution import convolve
from demitasse.ops.style.rounded_gram import rounded_gram
from tests.ops.test_convolution import error, randoms
from tests.processes import python

# Rounding to 16 bits shows as an error above float32's, so the lower bound says that these kernels ran.
LEAST, MOST = 2e-5, 4e-3
WINDOWS = {"Winograd's": Window((3, 3), (1, 1), (1, 1)), "direct": Window((3, 2), (2, 1), (1, 0))}
each_kernel = pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)


def both(x, weight, window, groups=1):
    """In int16, and exactly."""
    got = convolve(x, Filters(weight, torch.zeros(len(weight))), Convolution(window, groups, in_int16=True))
    return got, F.conv2d(x.double(), weight.double(), None, window.stride, window.pad, window.dilation, groups)


def problem(window, inputs=128, outputs=80, side=14):
    return randoms((1, inputs, side, side), (outputs, inputs, *window.kernel))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 2), st.integers(2, 150), st.integers(2, 90), st.integers(3, 30), st.integers(3, 30))
def test_winograds_kernel_forward_and_backward(batch, inputs, outputs, height, width):
    x, weight, dy = randoms((batch, inputs, height, width), (outputs, inputs, 3, 3), (batch, outputs, height, width))
    got, expected = both(x.requires_grad_(), weight, WINDOWS["Winograd's"])
    assert LEAST < error(got, expected) < MOST
    assert LEAST < error(*(torch.autograd.grad(y, x, dy.to(y))[0] for y in (got, expected))) < MOST


@pytest.mark.parametrize("sides", [(5, 7), (25, 31)])
def test_weights_that_are_expanded_as_they_are_needed(sides):
    x, weight = randoms((1, 301, *sides), (270, 301, 3, 3))
    assert LEAST < error(*both(x, weight, WINDOWS["Winograd's"])) < MOST


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    window=st.builds(Window, *(st.tuples(*[st.integers(*span)] * 2) for span in ((1, 4), (2, 3), (0, 2), (1, 2)))),
    sizes=st.tuples(st.integers(1, 2), st.integers(65, 140), st.integers(90, 130), st.integers(7, 20)),
)
def test_the_direct_kernel(window, sizes):
    groups, inputs, outputs, side = sizes
    x, weight = randoms((2, groups * inputs, side, side + 1), (groups * outputs, inputs, *window.kernel))
    assert LEAST < error(*both(x, weight, window, groups)) < 1e-3


@each_kernel
@pytest.mark.parametrize(("of_x", "of_weights"), [(1e-30, 1), (1e-18, 1e-12), (1e25, 1), (1, 1e25), (1e25, 1e-25)])
def test_tiny_and_huge_values_are_as_exact(window, of_x, of_weights):
    x, weight = problem(window)
    assert LEAST < error(*both(x * of_x, weight * of_weights, window)) < MOST


@each_kernel
def test_no_sum_overflows_where_all_products_are_as_large_as_can_be(window):
    x, weight = problem(window, inputs=2048, side=8)
    assert error(*both(torch.ones_like(x), torch.ones_like(weight), window)) < MOST
    x[:, 1:], weight[:, 1:] = 0, 0  # And where one value has all of the length.
    assert error(*both(x, weight, window)) < MOST


@each_kernel
def test_zeros_give_zeros(window):
    x, weight = problem(window)
    assert not both(0 * x, weight, window)[0].any()
    weight[3] = 0
    assert not both(x, weight, window)[0][:, 3].any()


@each_kernel
@pytest.mark.parametrize("outlier", [1e9, torch.inf, torch.nan])
def test_an_outlier_leaves_places_away_from_it_alone(window, outlier):
    x, weight = problem(window, side=30)
    clean = both(x, weight, window)[0]
    x[0, 5, 2, 2] = outlier
    got, expected = both(x, weight, window)
    assert torch.equal(got[..., 12:], clean[..., 12:])
    assert error(got, expected) < MOST if outlier == 1e9 else not got[~expected.isfinite()].isfinite().any()


@each_kernel
def test_a_faint_output_channel_is_as_exact_as_the_others(window):
    x, weight = problem(window)
    weight[7] *= 1e-8
    assert LEAST < error(*(y[:, 7] for y in both(x, weight, window))) < MOST


@each_kernel
def test_the_number_of_threads_changes_no_bit(window, threads):
    x, weight = problem(window, 300, 260)
    results = []
    for count in 1, 2, 7:
        threads(count)
        results.append(both(x, weight, window)[0])
        assert torch.equal(results[-1], results[0])


@pytest.mark.parametrize(("shape", "factor"), [((1, 64, 9, 11), 1), ((2, 37, 5, 3), 1e-28), ((1, 520, 7, 8), 1e25)])
def test_the_backward_of_gram(shape, factor):
    x, dy = randoms(shape, (shape[0], shape[1], shape[1]))
    x, dy[:, 1], dy[..., 1] = x.contiguous(memory_format=torch.channels_last).requires_grad_(), 0, 0
    (got,) = torch.autograd.grad(rounded_gram(x, 0.5), x, dy * factor)
    expected = factor / 2 * (dy + dy.mT).double() @ x.flatten(2).double()
    assert LEAST < error(got.flatten(2), expected) < 1e-3 and not got[:, 1].any()


@pytest.mark.parametrize(
    ("features", "is_quicker"),
    [
        ("avx2", True),  # Haswell
        ("avx2 avxvnni", True),  # Alder Lake
        ("avx2 avx512f avx512bw", False),  # Skylake's servers
        ("avx2 avx512f avx512bw avx512vnni", True),
        ("avx2 sse4a", False),  # Zen 2
        ("avx2 sse4a vaes", True),  # Zen 3
        ("avx", False),
        ("neon", False),
    ],
)
def test_auto_goes_by_the_processors_features(features, is_quicker):
    assert host.has_quicker_int16(set(features.split())) == is_quicker


@pytest.mark.slow
def test_the_portable_form_is_as_exact():
    script = f"from {__name__} import *; assert not host.PAIR_LANES; test_tiny_and_huge_values_are_as_exact"
    python("-c", f"{script}(WINDOWS['direct'], 1, 1)", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


def print_instructions():
    """Those for products in the direct kernel, which is compiled and not run."""
    with mock.patch.object(Launch, "__call__", autospec=True) as call:
        both(*problem(WINDOWS["direct"]), WINDOWS["direct"])
    library = call.call_args.args[0]._compiled._compiled._library
    print(*re.findall(r"vpdpwssd|vpmaddwd", library.get_asm_str()))


@pytest.mark.slow
@pytest.mark.skipif(not host.IS_X86, reason="Numba compiles only for this kind of processor")
@pytest.mark.parametrize(
    ("processor", "features"), [("sapphirerapids", "+avx512f,+avx512bw,+avx512vnni"), ("alderlake", "+avxvnni")]
)
def test_with_vnni_a_product_is_one_instruction(processor, features, tmp_path):
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": f"+avx,+avx2,+fma,{features}"}
    script = f"from {__name__} import *; print_instructions()"
    assert python("-c", script, NUMBA_CACHE_DIR=str(tmp_path), **target).split() == ["vpdpwssd"] * 12
