"""Settings for the tests, and for the examples in docstrings."""

import dataclasses
import importlib.util
import os
import sys

import pytest
import torch

import demitasse as dt

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # Or PoCL compiles a kernel for each shape of group.

collect_ignore = ["tests/backends/compile_triton.py"]  # A script, which the search for doctests would import.


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="I/N: run the I-th of N equal shares of the tests")
    parser.addoption("--without-programs", action="store_true", help="run fused layers one by one, to see what notices")


def _is_sweep(item):
    """Each type compiles its own kernels, and Triton's interpreter is slow: the quick tests take a part of both."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    backend, dtype = given.get("backend"), given.get("dtype", torch.float32)
    if backend == "triton":
        return not (
            item.originalname.startswith("test_matches") and dtype == torch.float32 and given["case"].size < 3000
        )
    return backend in ("numba", "opencl") and dtype != torch.float32 and item.originalname.startswith("test_matches")


def _is_out_of_turn(item):
    """Beside float32, the table's cases take the other types in turn, so that each layer meets them all."""
    from tests.cases import DTYPES, TESTED, TIMED  # Not before TRITON_INTERPRET is set.

    given = getattr(getattr(item, "callspec", None), "params", {})
    if item.path.name != "test_cases.py" or "dtype" not in given or given.get("backend") == "reference":
        return False
    return given["dtype"] not in (DTYPES[0], DTYPES[1 + (TESTED + TIMED).index(given["case"]) % 3])


def pytest_itemcollected(item):
    if _is_sweep(item):
        item.add_marker(pytest.mark.slow)
    if _is_out_of_turn(item):
        item.add_marker(pytest.mark.exhaustive)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    shard, shards = map(int, config.getoption("shard").split("/"))
    items[:] = items[len(items) * shard // shards : len(items) * (shard + 1) // shards]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # Only on Linux can CI install all that the tests need: Triton, for one, has no build for the others.
    must_run = os.environ.get("CI") and sys.platform == "linux"
    if report.skipped and must_run and "DEMITASSE_TEST_DATA" not in report.longrepr[2]:
        report.outcome, report.longrepr = "failed", f"CI must not skip. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _session(doctest_namespace, tmp_path_factory):
    doctest_namespace.update(dt=dt, torch=torch)
    # torch.compile's cache does not notice a change in a custom operator.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))


@pytest.fixture(autouse=True, scope="session")
def _quicker_interpreter():
    """Outside debugging, its check of each integer sum reports nothing, and takes most of its time."""
    if importlib.util.find_spec("triton"):
        from triton.runtime.interpreter import interpreter_builder as builder

        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


@pytest.fixture(autouse=True, scope="session")
def _programs(request):
    if request.config.getoption("without_programs"):
        from demitasse.net.fusion.block import Block

        Block.forward = lambda block, *inputs: block._wiring.run(inputs)


@pytest.fixture
def threads():
    """Sets PyTorch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
