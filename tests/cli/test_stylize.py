"""The `demitasse` command, in a process of its own."""

import signal
import subprocess
import sys

import pytest
from PIL import Image

from tests.pictures import PAINTING, PHOTO

COMMAND = [sys.executable, "-m", "demitasse"]
QUICK = "stylize", "my [photo].jpg", "painting.png", "--size", "48", "--iterations", "2"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[0x010F] = "Secret camera"
    PHOTO.save("my [photo].jpg", exif=exif, comment="Secret place", xmp=b"Secret owner")
    PAINTING.save("painting.png")


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)


def test_the_output_has_none_of_the_photographs_metadata(tmp_path):
    done = run(*QUICK, "-o", "out.jpg")
    assert done.returncode == 0 and done.stdout.startswith("Saved out.jpg (48×32, loss ")
    assert "step 1  loss" in done.stderr
    assert b"Secret" not in (tmp_path / "out.jpg").read_bytes()


def test_without_an_output_nothing_is_replaced_and_the_picture_repeats(tmp_path):
    assert run(*QUICK).returncode == run(*QUICK).returncode == 0
    first, second = (tmp_path / f"my [photo]_painting{ending}.png" for ending in ("", "-2"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("-o", "missing/out.png"), "'missing/out.png' is in a folder that does not exist"),
        (("-o", "out.xyz"), "'out.xyz' must end in one of .png"),
        (("-o", "./painting.png"), "'painting.png' is one of the inputs"),
        (("-o", "."), "'.' is a folder"),
        (("--size", "big"), "size must be a number of pixels"),
        (("--tv-weight", "-1"), "tv_weight must be from 0"),
        (("--colour",), "--colour"),
        (("--backbone", "alexnet"), "'alexnet' is neither a file nor one of vgg16, vgg19"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(arguments, words):
    done = run(*QUICK, *arguments)
    assert done.returncode in (1, 2) and not done.stdout
    assert done.stderr.count("\n") == 1 and words in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_the_best_picture(number):
    arguments = [*COMMAND, *QUICK, "--iterations", "1000000", "-o", "out.png"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "step 1" in process.stderr.readline()
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    assert (
        process.returncode == 130 and "saved the best picture so far as out.png" in output and "Traceback" not in errors
    )
    with Image.open("out.png") as image:
        assert image.size == (48, 32)


def test_help_imports_neither_pytorch_nor_numba():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "stylize", "--help"], capture_output=True, text=True
    )
    assert "--style-weight" in done.stdout and "typer" in done.stderr
    assert "torch" not in done.stderr and "numba" not in done.stderr


def test_info_shows_versions_back_ends_and_devices():
    output = run("info").stdout
    assert all(words in output for words in ("torch 2.", "numba      CPU tensors", "reference", "threads"))
