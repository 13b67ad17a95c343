"""Threads, forks, other processors, and installs that cannot be written to."""

import multiprocessing
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import demitasse as dt
from demitasse import backends
from tests.caffe_files import text
from tests.cases import TESTED
from tests.processes import ROOT, forks, python

THREADED = [case for case in TESTED if case.size > 25_000]
INPUTS = [case.input() for case in THREADED]


def run_all(_=None):
    return [case(x) for case, x in zip(THREADED, INPUTS, strict=True)]


def test_four_threads_get_the_same_bits():
    expected = run_all()
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(run_all, range(24)):
            torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)


@forks
def test_forked_data_loader_workers_get_the_same_values():
    expected = run_all()
    loader = torch.utils.data.DataLoader(
        range(4), collate_fn=run_all, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    for results in loader:
        torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)


def _as_arrays():
    return [y.numpy() for y in run_all()]


@forks
def test_a_plain_fork_does_not_wait_for_the_parents_threads():
    expected = run_all()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = [torch.tensor(y) for y in pool.apply_async(_as_arrays).get(120)]
    torch.testing.assert_close(results, expected, equal_nan=True)  # Gaps stay gaps.


IN_A_POOL = """
import multiprocessing, sys, torch, demitasse as dt
def work():
    return net(torch.ones(1, 3, 200, 200))["b"].sum().item()
torch.set_num_threads(2)
net = dt.load(sys.argv[1].encode()).requires_grad_(False)
{before}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(200))
"""


@forks
@pytest.mark.parametrize("before", ["", "work()"])
def test_a_forked_child_runs_a_net_that_its_parent_loaded(before):
    layers = [
        "Convolution x > a | convolution_param { num_output: 64 kernel_size: 50 stride: 2 weight_filler { value: 1 } }",
        "Threshold a > b | threshold_param { threshold: 7499 }",
    ]
    prototxt = text(*layers, shapes=[(1, 3, 200, 200)]).decode()
    assert float(python("-c", IN_A_POOL.format(before=before), prototxt)) == 64 * 76 * 76


def test_use_backend_holds_for_its_own_thread_and_block():
    x, seen = torch.zeros(1), []
    with dt.use_backend("reference"):
        thread = threading.Thread(target=lambda: seen.append(backends.choose(x)))
        thread.start()
        thread.join()
        seen.append(backends.choose(x))
    assert [*seen, backends.choose(x)] == ["numba", "reference", "numba"]


def test_the_environment_chooses_a_back_end():
    code = "import sys, torch, demitasse as dt; dt.lrn(torch.ones(1, 1)); print('numba' in sys.modules)"
    assert python("-c", code, DEMITASSE_BACKEND="reference") == "False"


def test_importing_the_package_does_not_import_pytorch():
    assert python("-c", "import sys, demitasse; print('torch' in sys.modules)") == "False"


def test_runs_where_no_cache_can_be_written(tmp_path):
    # Files stand where the cache folders would go, which stops root too.
    package = shutil.copytree(
        ROOT / "src/demitasse", tmp_path / "demitasse", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    code = "import torch, demitasse as dt; print(dt.__file__, dt.tv_loss(torch.eye(2)).item())"
    output = python("-c", code, PYTHONPATH=str(tmp_path), HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=blocked)
    assert output == f"{package / '__init__.py'} 2.0"
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_second_process_loads_kernels_from_the_cache():
    dt.tv_loss(torch.eye(2))
    output = python("-c", "import torch, demitasse as dt; dt.tv_loss(torch.eye(2))", NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in output and "data saved" not in output


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_oldest_processors_get_the_same_results():
    """On x86 that is SSE2: 128-bit vectors, and no instructions for FMA, masks or float16."""
    chosen = "(test_matches_the and float32 or test_every_16_bit) and numba"
    arguments = "-m", "pytest", "-q", "tests/ops/test_cases.py", "tests/ops/test_accuracy.py", "-k", chosen
    assert " passed" in python(*arguments, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@pytest.mark.slow
@pytest.mark.parametrize("width", [pytest.param(16, marks=pytest.mark.exhaustive), 64])
def test_the_nets_kernels_with_other_widths_of_vector(width):
    """LLVM splits a vector that is wider than this processor's, so AVX-512's shapes run too."""
    files = "tests/ops/test_convolution.py", "tests/ops/test_private_cases.py", "tests/net/fusion/test_fusion.py"
    chosen = (
        *files,
        "tests/ops/test_int16.py",
        "-k",
        "extreme or round_up or block or threads or as_exact_as or expanded or of_gram",
    )
    setup = f"import sys, pytest, demitasse.backends.numba.host as host; host.REGISTER_BYTES = {width}"
    assert " passed" in python("-c", f"{setup}; sys.exit(pytest.main({['-q', *chosen]}))")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_matrix_kernels_rows_are_set_in_one_place(tmp_path):
    package = shutil.copytree(
        ROOT / "src/demitasse", tmp_path / "demitasse", ignore=shutil.ignore_patterns("__pycache__")
    )
    source = (tile := package / "backends/numba/gemm/tile.py").read_text("utf-8")
    assert source.count("\nROWS = 6") == 1
    tile.write_text(source.replace("\nROWS = 6", "\nROWS = 5"), "utf-8")
    files = "tests/ops/test_private_cases.py", "tests/ops/test_cases.py"
    chosen = *files, "-k", "convolution or (test_matches_the and gram and float32 and numba)"
    setup = "import sys, pytest; from demitasse.backends.numba.gemm import tile; assert tile.ROWS == 5"
    assert " passed" in python("-c", f"{setup}; sys.exit(pytest.main({['-q', *chosen]}))", PYTHONPATH=str(tmp_path))


@pytest.mark.slow
def test_a_damaged_file_in_the_cache_is_compiled_again(tmp_path):
    code = "import torch, demitasse as dt; print(dt.data_normalize(torch.tensor([1.0, 3.0]), 'returns').tolist())"
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    python("-c", code, **environment)
    for pattern, share in ("*.nbc", 0), ("*.nbi", 0.7):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        output = python("-c", code, **environment)
        assert output.endswith("[0.0, 2.0]") and "data saved" in output
    assert "data saved" not in python("-c", code, **environment)
