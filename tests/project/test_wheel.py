"""The wheel, in new environments outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

import pytest

from tests.caffe_files import files
from tests.oracle import needs
from tests.web.test_page import serving

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PROTOTXT, WEIGHTS = files("format_weights_hdf5")
ON_OPENCL = "import numpy, demitasse as dt\nwith dt.use_backend('opencl'): print(dt.tv_loss(numpy.eye(2, dtype='f')))"


class Environment:
    def __init__(self, folder, requirement, base=None):
        """It also has the packages of `base`, which saves installing PyTorch again."""
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        if base:
            (self.packages / "base.pth").write_text(str(base.packages))
        pip = sys.executable, "-m", "pip", "--python", self.python, "install", "-q", "--no-compile"
        subprocess.run([*pip, "-c", ROOT / "constraints.txt", requirement], check=True)

    def run(self, program, *arguments, status=0):
        command = self.folder / "bin" / program, *arguments
        done = subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == status, done.stdout
        return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    yield next(folder.glob("*.whl"))
    shutil.rmtree(folder)  # Gigabytes, which pytest would keep.


@pytest.fixture(scope="module")
def plain(wheel):
    return Environment(wheel.with_name("plain"), wheel)


@pytest.fixture
def with_extra(wheel, plain):
    return lambda extra: Environment(wheel.with_name(extra), f"{wheel}[{extra}]", plain)


def test_it_has_every_file_of_the_source(plain):
    source, installed = ROOT / "src/demitasse", plain.packages / "demitasse"
    wanted = [path.relative_to(source) for path in source.rglob("*.*") if "__pycache__" not in path.parts]
    assert [path for path in wanted if (installed / path).read_bytes() != (source / path).read_bytes()] == []


def test_it_paints_its_samples_and_runs_a_caffe_model(plain):
    photo, painting = (plain.packages / "demitasse/web" / name for name in ("coffee.png", "starry_night.jpg"))
    brief = "--size", "32", "--iterations", "2"
    assert "Saved coffee_starry_night.png" in plain.run("demitasse", "stylize", photo, painting, *brief)
    assert "prob: 1×5" in plain.run("demitasse", "run", *files("format_v1"), "-i", photo)


def test_a_missing_extra_is_named(plain):
    assert "extra [web]" in plain.run("demitasse", "serve", status=1)
    assert "extra [hdf5]" in plain.run("demitasse", "inspect", PROTOTXT, f"{WEIGHTS}.h5", status=1)
    assert "extra [onnx]" in plain.run("demitasse", "convert", PROTOTXT, "-o", "net.onnx", status=1)
    assert "extra [opencl]" in plain.run("python", "-c", ON_OPENCL, status=1)


def test_the_extra_hdf5_works_alone(with_extra):
    assert "parameters" in with_extra("hdf5").run("python", "-m", "demitasse", "inspect", PROTOTXT, f"{WEIGHTS}.h5")


def test_the_extra_onnx_works_alone(with_extra):
    environment = with_extra("onnx")
    environment.run("python", "-m", "demitasse", "convert", *files("format_v1"), "-o", "net.onnx")
    assert (environment.folder / "net.onnx").stat().st_size


@needs("opencl")
def test_the_extra_opencl_works_alone(with_extra):
    assert with_extra("opencl").run("python", "-c", ON_OPENCL).split()[-1] == "2.0"


def test_the_extra_web_works_alone(with_extra, tmp_path):
    with serving(tmp_path, with_extra("web").python) as address, urllib.request.urlopen(address) as page:
        assert b"Paint" in page.read()
