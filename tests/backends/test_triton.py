"""The Triton back end, as far as it can be checked without a GPU."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest
import torch

import demitasse
from tests.cases import DTYPES
from tests.oracle import needs
from tests.processes import python

pytestmark = needs("triton")


def launched_kernels():
    """Each kernel that the sources hand to a launcher."""
    for path in (Path(demitasse.__file__).parent / "backends/triton").glob("*.py"):
        for name in re.findall(r"\blauncher\(\s*([\w.]+)[,)]", path.read_text()):
            if name not in ("kernel", "self"):
                yield name if "." in name else f"{path.stem}.{name}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype",
    [DTYPES[0], DTYPES[3], *(pytest.param(each, marks=pytest.mark.exhaustive) for each in DTYPES[1:3])],
    ids=str,
)
def test_every_kernel_compiles_for_turing_ampere_and_hopper(dtype):
    compiled = python("-m", "tests.backends.compile_triton", str(dtype).removeprefix("torch."), TRITON_INTERPRET="0")
    assert set(compiled.splitlines()) == {f"{name} sm_{arch}" for name in launched_kernels() for arch in (75, 86, 90)}


def test_without_a_c_compiler_cuda_tensors_take_the_reference_with_one_warning(tmp_path):
    """Triton itself fails here, on a stand-in for the device."""
    code = """
import contextlib, warnings, torch
from unittest import mock
from demitasse import backends
from triton.backends.nvidia.driver import CudaDriver
CudaDriver.is_active = torch.cuda.is_available = lambda: True
torch.cuda.device = contextlib.nullcontext
x = mock.Mock(is_cpu=False, is_cuda=True, get_device=lambda: 0)
with warnings.catch_warnings(record=True, action="always") as seen:
    print(backends.choose(x), backends.choose(x), len(seen), seen[0].message, backends.describe("triton"), sep="|")
"""
    places = {name: str(tmp_path) for name in ("PATH", "TRITON_CACHE_DIR", "TRITON_LIBCUDA_PATH")}
    *found, warning, info = python("-c", code, TRITON_INTERPRET="0", **places).split("|")
    assert found == ["reference", "reference", "1"]
    assert "Failed to find C compiler" in info and warning.endswith(info)


@pytest.mark.parametrize(
    ("dtype", "capability", "operand"),
    [
        (torch.bfloat16, (7, 5), torch.float32),
        (torch.bfloat16, (8, 0), torch.bfloat16),
        (torch.float16, (7, 5), torch.float16),
    ],
)
def test_gram_gives_cublas_only_types_that_the_device_multiplies(dtype, capability, operand):
    from demitasse.backends.triton import gram

    rows = mock.Mock(dtype=dtype, device=torch.device("cuda"), float=lambda: mock.Mock(dtype=torch.float32))
    with mock.patch("torch.cuda.get_device_capability", return_value=capability), mock.patch("torch.bmm") as bmm:
        gram._products(rows)
    assert bmm.call_args.args[0].dtype == operand


def test_a_cpu_tensor_is_refused_without_the_interpreter():
    code = "import torch, demitasse as dt\ntry: dt.lrn(torch.ones(1, 1))\nexcept ValueError as error: print(error)"
    assert "'triton' runs CUDA tensors, got one on cpu" in python(
        "-c", code, TRITON_INTERPRET="0", DEMITASSE_BACKEND="triton"
    )


@pytest.mark.slow
def test_the_gpu_check_runs_on_the_interpreter_without_the_other_libraries(tmp_path):
    for name in ("huggingface_hub", "hypothesis", "numba", "PIL", "pyopencl", "safetensors", "typer"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('not installed', name={name!r})")
    output = python("-m", "benchmarks.gpu", "--interpreter", "--folder", str(tmp_path), PYTHONPATH=str(tmp_path))
    data = json.loads((tmp_path / "gpu.json").read_text())
    assert data["tests passed"] and data["untimed"] == 0 and len({row["layer"] for row in data["cases"]}) == 6
    assert data["style"]["demitasse"] > 0 and (tmp_path / "gpu.md").read_text().strip() in output
