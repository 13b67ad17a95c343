"""Random shapes, strides and arguments against the float64 reference."""

import ctypes
import math
import mmap
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cases import Case, arrange
from tests.oracle import KERNELS, assert_matches_reference

SIDES = st.one_of(st.integers(1, 9), st.sampled_from([15, 16, 17, 31, 32, 33, 65, 100, 257]))
STEPS = st.lists(st.sampled_from(["center", "stdev", "range", "additive"]), max_size=2)
ARGUMENTS = {
    "lrn": {
        "size": st.integers(1, 12),
        "alpha": st.floats(0, 3),
        "beta": st.sampled_from([0.75, 0.5, 0.3, -1.2]),
        "k": st.floats(0.5, 3),
        "region": st.sampled_from(["across_channels", "within_channel"]),
    },
    "mvn": {"normalize_variance": st.booleans(), "across_channels": st.booleans(), "eps": st.floats(0.01, 1)},
    "norm": {"groups": st.sampled_from([0, 0, 1, 2, 3, 8]), "affine": st.booleans()},
    "gram": {
        "axis": st.sampled_from([1, 2, 2, -1]),
        "alpha": st.floats(0.1, 3),
        "normalize": st.sampled_from([None, "positions", "all"]),
        "gradient": st.sampled_from(["exact", "unscaled", "inverse"]),
    },
    "tv_loss": {
        "beta": st.sampled_from([1, 2, 2.5]),
        "reduction": st.sampled_from(["sum", "mean", "none"]),
        "isotropic": st.booleans(),
    },
    "data_normalize": {
        "steps": st.builds(list.__add__, st.sampled_from([[], ["log"], ["returns"]]), STEPS),
        "ignore_channels": st.sampled_from([(), (0,), (-1, 0)]),
        "input_mean": st.sampled_from([None, 0.3]),
        "ignore_nan": st.booleans(),
    },
}


@st.composite
def cases(draw, layer, most):
    arguments = draw(st.fixed_dictionaries(ARGUMENTS[layer]))
    axes = 4 if arguments.get("region") == "within_channel" else draw(st.integers(3, 5))
    shape = [draw(st.integers(1, 3)), *(draw(SIDES) for _ in range(axes - 1))]
    while math.prod(shape) > most:
        shape[shape.index(max(shape))] //= 2
    if layer in ("mvn", "norm", "data_normalize"):  # Smaller planes become constants, whose gradient is all rounding.
        shape[-1] += 16 if arguments.get("ignore_nan") else 4
    shape[1] += -shape[1] % (arguments.get("groups") or 1)
    return Case(layer, tuple(shape), arguments)


def forbid_page(address):
    start, size = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(start, size, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(start, size, 0) == 0


def beside_a_guard_page(x, at_end):
    """`x` in memory where reading one byte too far, or too early, is a segmentation fault."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), dtype=torch.uint8)
    for offset in (0, mmap.PAGESIZE + size):
        forbid_page(memory.data_ptr() + offset)
    start = mmap.PAGESIZE + (size - x.nbytes if at_end else 0)
    return memory[start : start + x.nbytes].view(x.dtype).as_strided(x.shape, x.stride()).copy_(x)


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("layer", ARGUMENTS)
@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(data=st.data())
def test_any_shape_strides_and_arguments(layer, backend, data):
    case = data.draw(cases(layer, 10_000 if backend == "triton" else 60_000))  # The interpreter is slow.
    x = case.input()
    form = data.draw(
        st.sampled_from(["contiguous", "channels_last", "channels_last", "permuted", "expanded", "sliced"])
    )
    if form == "permuted":
        order = data.draw(st.permutations(range(x.ndim)))
        x = x.permute(order).contiguous().permute([order.index(axis) for axis in range(x.ndim)])
    elif form == "expanded":
        x = x[:1].expand(x.shape)
    elif form == "sliced":
        x = arrange(torch.cat([x, x], -1), "channels_last")[..., : x.shape[-1]]
    else:
        x = beside_a_guard_page(arrange(x, form), data.draw(st.booleans()))
    assert_matches_reference(case, x, backend)
