"""The `demitasse` command, in a process of its own."""

import os
import random
import re
import secrets
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from demitasse.cli import app
from tests.pictures import PAINTING, PHOTO, names_in, paint

COMMAND = [sys.executable, "-m", "demitasse"]
ON_WINDOWS = sys.platform == "win32"
STOPS = [signal.SIGINT, signal.SIGBREAK if ON_WINDOWS else signal.SIGTERM]
# Windows sends Ctrl-C only through a console, which starts a thread in the process to raise the signal. So does this.
WITH_CONSOLE = """
import os, signal, threading, time
def console():
    while not (asked := [name for name in os.listdir("..") if name.startswith(f"signal-{os.environ['CONSOLE']}-")]):
        time.sleep(0.01)
    signal.raise_signal(int(asked[0].split("-")[-1]))
threading.Thread(target=console, daemon=True).start()
import demitasse.__main__
"""
QUICK = "stylize", "my [photo].jpg", "painting.png", "--size", "48", "--iterations", "2"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[0x010F] = "Secret camera"
    PHOTO.save("my [photo].jpg", exif=exif, comment="Secret place", xmp=b"Secret owner")
    PAINTING.save("painting.png")


def run(*arguments, **environment):
    pipes = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | environment
    return subprocess.run([*COMMAND, *arguments], **pipes, env=environment, timeout=600)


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
        (("-o", "missing/out.png"), "out.png' is in a folder that does not exist"),
        (("-o", "out.xyz"), "'out.xyz' must end in one of .png"),
        (("-o", "./painting.png"), "'painting.png' is one of the inputs"),
        (("-o", "."), "'.' is a folder"),
        (("--size", "big"), "size must be a number of pixels"),
        (("--tv-weight", "-1"), "tv_weight must be from 0"),
        (("--max-memory", "4"), "max_memory needs a unit, such as 4GB"),
        (("--iterations", "many"), "iterations must be a whole number, or 'auto'"),
        (("--like", "painting.png"), "'painting.png' has no settings"),
        (("--config", "none.toml"), "'none.toml' cannot be opened"),
        ((".",), "'.' is a folder: to try each painting in it, add --each"),
        (("--colour",), "--colour"),
        (("--backbone", "alexnet"), "'alexnet' is neither a file nor one of vgg16, vgg19"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(arguments, words):
    done = run(*QUICK, *arguments)
    assert done.returncode in (1, 2) and not done.stdout
    assert done.stderr.count("\n") == 1 and words in done.stderr


class Started(subprocess.Popen):
    def __init__(self, *arguments):
        self.console, command = secrets.token_hex(8), [sys.executable, "-c", WITH_CONSOLE] if ON_WINDOWS else COMMAND
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        super().__init__([*command, *arguments], **pipes, env=os.environ | {"CONSOLE": self.console})

    def stop(self, number):
        Path(f"../signal-{self.console}-{number:d}").touch() if ON_WINDOWS else self.send_signal(number)

    def __exit__(self, *error):
        self.kill()  # After a failure it may still run.
        super().__exit__(*error)


@pytest.mark.parametrize("number", STOPS)
def test_an_interrupted_run_saves_the_best_picture_beside_the_output(number, tmp_path):
    (tmp_path / "out.png").write_text("finished")
    with Started(*QUICK, "--iterations", "1000000", "-o", "out.png") as process:
        assert any("step 1" in line for line in process.stderr)
        process.stop(number)
        output, errors = process.communicate(timeout=60)
    (so_far,) = tmp_path.glob("out.unfinished-*.png")
    assert process.returncode == 130 and f"picture so far is '{so_far.name}'" in output and "Traceback" not in errors
    with Image.open(so_far) as image:
        assert image.size == (48, 32) and (tmp_path / "out.png").read_text() == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, pytest.param(50, marks=pytest.mark.exhaustive)])
def test_kills_and_interrupts_at_random_moments_lose_nothing(count, tmp_path):
    """Each run writes a checkpoint at every step, and is stopped once; one in five while it starts."""
    command = *QUICK, "--iterations", "15", "--scales", "2", "--checkpoint-every", "0", "-o", "out.png"
    assert run(*command, "--seed", "1").returncode == 0
    earlier, chance, output = (tmp_path / "out.png").read_bytes(), random.Random(0), tmp_path / "out.png"
    with Started(*command) as process:
        moments = [time.monotonic()]
        for pipe, words in (process.stderr, "step 1"), (process.stdout, "Saved"):
            assert any(words in line for line in pipe)
            moments.append(time.monotonic())
        assert process.wait(60) == 0
    expected, names, interrupted = output.read_bytes(), names_in(), 0
    for n in range(count):
        output.write_bytes(earlier)
        with Started(*command) as process:
            is_early = n % 5 == 4
            assert is_early or any("step 1" in line for line in process.stderr)
            share = chance.random() if n else 0  # One is sure to be in time, however the machine's load changes.
            time.sleep(share * (moments[1] - moments[0] if is_early else moments[2] - moments[1]))
            process.stop(chance.choice(STOPS)) if n % 2 else process.kill()
            errors = process.communicate(timeout=60)[1]
        assert output.read_bytes() in (earlier, expected) and (is_early or "Traceback" not in errors)
        interrupted += output.read_bytes() == earlier
        assert run(*command).returncode == 0
        assert output.read_bytes() == expected and names_in() == names
    print(f"{interrupted} of {count} runs were stopped before their picture was saved")
    assert interrupted > count // 5


def test_flags_win_over_a_config_which_wins_over_a_picture(tmp_path):
    paint(output="earlier.webp", size=40, iterations=1, seed=5, tv_weight=2, style_weight=3)
    (tmp_path / "look.toml").write_text("tv-weight = 7\nstyle_weight = 8")
    done = run(*QUICK[:3], "--like", "earlier.webp", "--config", "look.toml", "--style-weight", "20", "-o", "out.png")
    shown = tomllib.loads(run("info", "out.png").stdout)
    assert done.returncode == 0 and [shown[key] for key in ("size", "seed", "tv_weight", "style_weight")] == [
        40,
        5,
        7,
        20,
    ]


def test_a_folder_is_painted_under_any_code_page_and_stale_pictures_are_named(tmp_path):
    (tmp_path / "in").mkdir()
    PHOTO.save("in/ę猫.png")
    (tmp_path / "in/clip.mp4").touch()
    command = "stylize", "in", *QUICK[2:], "-o", "a/b/c"
    done = run(*command, PYTHONIOENCODING="cp1252")
    assert done.returncode == 0 and "\\u0119\\u732b.png" in done.stdout and "skipping 'clip.mp4'" in done.stderr
    again = run(*command, "my [photo].jpg")
    assert (
        again.returncode == 1 and "ę猫.png' was painted with other settings (painting): add --overwrite" in again.stderr
    )
    assert "Blending 2 paintings: 'painting.png', 'my [photo].jpg'." in again.stderr and "add --each" in again.stderr


def test_each_paints_every_painting_and_a_sheet():
    done = run(*QUICK, "my [photo].jpg", "--each", "-o", "out")
    assert done.returncode == 0 and "Saved the contact sheet" in done.stdout and "Blending" not in done.stderr
    assert names_in("out") == ["my [photo]-sheet.jpg", "my [photo]_my [photo].png", "my [photo]_painting.png"]


@pytest.mark.parametrize(
    "command", [command.callback.__name__.replace("_", "-") for command in app.registered_commands]
)
def test_help_has_examples_and_no_python_types(command):
    shown = CliRunner().invoke(app, [command, "-h"]).output
    assert f"Examples:\n  demitasse {command}" in shown and not re.search(r"<\w|\b(str|int|float|Path|None)\b", shown)
    assert command != "stylize" or re.search(r"Masks:\n  --mask PICTURE", shown)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of memory")
def test_a_first_run_says_that_it_compiles_and_stays_under_its_limit(tmp_path):
    limit = 1.05e9 + 0.3e9 * (torch.version.cuda is not None)
    program = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); import demitasse.__main__"
    )
    arguments = *QUICK, "--size", "512", "--scales", "1", "--max-memory", f"{limit:.0f}"
    for is_first in True, False:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, "-c", program, *arguments], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0 and ("Compiling kernels" in done.stderr) == is_first
        assert int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) * 1024 < limit


def test_help_imports_neither_pytorch_nor_numba():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "stylize", "--help"], capture_output=True, text=True
    )
    assert "--style-weight" in done.stdout and "typer" in done.stderr
    assert "torch" not in done.stderr and "numba" not in done.stderr


def test_a_wrong_output_is_refused_before_pytorch_is_imported():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *QUICK, "-o", "out.xyz"], capture_output=True, text=True
    )
    imported = re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE)
    assert "out.xyz" in done.stderr and "typer" in imported and "torch" not in imported


def test_info_shows_versions_back_ends_and_devices():
    output = run("info").stdout
    assert all(words in output for words in ("torch 2.", "numba      CPU tensors", "reference", "threads"))
