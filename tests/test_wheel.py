"""The wheel, installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.caffe_files import files

ROOT = Path(__file__).parent.parent
EXTRAS = "gradio", "h5py", "onnx", "onnxruntime", "onnxscript", "pyopencl", "cv2"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs its command without the extras' libraries, on the plain formulas, which need no compiling."""
    folder, pip = tmp_path_factory.mktemp("wheel"), (sys.executable, "-m", "pip", "-q")
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True)
    for name in EXTRAS:
        (folder / f"site/{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    environment = os.environ | {"PYTHONPATH": str(folder / "site"), "DEMITASSE_BACKEND": "reference"}

    def run(*arguments):
        command = [folder / "site/bin/demitasse", *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run, folder / "site/demitasse"


def test_it_paints_its_samples_and_runs_a_caffe_model(installed):
    run, package = installed
    photo, painting = package / "web/coffee.png", package / "web/starry_night.jpg"
    assert "Saved coffee_starry_night.png" in run("stylize", photo, painting, "--size", "32", "--iterations", "2")
    assert "prob: 1×5" in run("run", *files("format_v1"), "-i", photo)


def test_it_has_every_file_of_the_source(installed):
    source = ROOT / "src/demitasse"
    wanted = [path.relative_to(source) for path in source.rglob("*.*") if "__pycache__" not in path.parts]
    assert [path for path in wanted if (installed[1] / path).read_bytes() != (source / path).read_bytes()] == []


def test_a_missing_extra_is_named(installed):
    prototxt, weights = files("format_weights_hdf5")
    assert "extra [web]" in installed[0]("serve")
    assert "extra [hdf5]" in installed[0]("inspect", prototxt, f"{weights}.h5")
    assert "extra [onnx]" in installed[0]("convert", prototxt, "-o", "net.onnx")
