"""Checkpoints, frames, folders, and several processes."""

import re
import shutil
import socket
import subprocess
import sys
import time
from os import environ

import pytest
from PIL import Image

import demitasse as dt
from tests.pictures import LEFT, PAINTING, PHOTO, SHALLOW, STORED, example, paint

COMMAND = "-m", "demitasse", "stylize", "photo.png", "style.png", "--device", "cpu", "--size", "full"
LAYERS = "--content-layers", "relu2_2", "--style-layers", "relu1_1,relu3_1"


@pytest.fixture(autouse=True)
def _pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example("coffee.png", (96, 64)).save("photo.png")
    PAINTING.save("style.png")


class Killed(BaseException):
    pass


def until(steps, error):
    seen = []

    def on_step(step):
        seen.append(step)
        if len(seen) == steps:
            raise error

    return on_step


@pytest.mark.parametrize(("steps", "error"), [(3, Killed), (8, Killed), (11, KeyboardInterrupt), (16, Killed)])
def test_a_run_goes_on_to_the_same_picture(steps, error, tmp_path):
    options = SHALLOW | {"scales": 2, "iterations": 8, "mask": LEFT, "checkpoint_every": 0 if error is Killed else 1000}
    with pytest.raises(error):
        paint(output="out.png", on_step=until(steps, error), **options)
    assert sorted(path.suffix for path in tmp_path.glob("out*")) == [".checkpoint", ".png"]
    with pytest.raises(ValueError, match="that run had another style_weight"):
        paint(output="out.png", resume=True, style_weight=5, **options)
    paint(output="out.png", style_weight=5, **options)
    later = []
    resumed = paint(output="out.png", resume=True, on_step=later.append, **options)
    assert resumed.image == paint(**options).image == Image.open("out.png").convert("RGB").copy()
    assert len(later) == 17 - steps and [path.name for path in tmp_path.glob("out*")] == ["out.png"]


def test_version_1_of_a_checkpoint_opens(tmp_path):
    (stored,) = STORED.glob("*.checkpoint")
    shutil.copy(stored, tmp_path)
    steps, pictures = [], (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    paint(*pictures, size=16, output="version1.png", resume=True, on_step=steps.append)
    assert [step.iteration for step in steps] == [2, 3, 4]


def test_frames_are_numbered_by_step(tmp_path):
    result = paint(output="out.png", save_every=2, iterations=4)
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out-00002.png", "out-00004.png", "out.png"]
    assert Image.open("out-00004.png").tobytes() == result.image.tobytes() != Image.open("out-00002.png").tobytes()


def make_folder(folder):
    folder.mkdir()
    for name in ("a.png", "a.JPG", "c.webp"):
        PHOTO.save(folder / name)
    for name in ("b.jpg", "notes.txt", "._a.png"):
        (folder / name).write_text("not a picture")


def test_a_folder_goes_past_a_bad_file_and_skips_what_is_done(tmp_path):
    make_folder(tmp_path / "in")
    options, outcomes = {"size": 64, "iterations": 4, "device": "cpu"}, {}
    assert list(dt.stylize_folder(tmp_path / "in", PAINTING, "out", **options)) == [tmp_path / "in/b.jpg"]
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["a.JPG.png", "a.png.png", "c.png"]
    assert Image.open("out/a.png.png").tobytes() == paint().image.tobytes()
    (tmp_path / "out/c.png").unlink()
    dt.stylize_folder("in", PAINTING, "out", on_photo=lambda path, what: outcomes.update({path.name: what}), **options)
    assert [type(what).__name__ for what in outcomes.values()] == ["NoneType", "NoneType", "InputError", "Result"]


def start_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environments = [
        environ | group | {"RANK": rank, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} for rank in "01"
    ]
    return [subprocess.Popen([sys.executable, *arguments], env=environment, **pipes) for environment in environments]


def test_two_ranks_under_torchrun_give_the_loss_of_one():
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint"
    arguments = (
        *torchrun,
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
        *COMMAND,
        *LAYERS,
        "--iterations",
        "4",
        "-o",
        "out.png",
    )
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    (loss,) = re.findall(r"Saved out.png .*loss (.*)\)", done.stdout)
    alone = paint("photo.png", size="full", content_layers=LAYERS[1], style_layers=LAYERS[3])
    assert done.returncode == 0 and float(loss) == pytest.approx(alone.loss, rel=1e-3)


@pytest.mark.slow
def test_when_a_rank_is_killed_the_other_stops_and_the_run_resumes(tmp_path):
    arguments = *COMMAND, *LAYERS, "--iterations", "60", "--checkpoint-every", "0", "-o"
    first, second = start_ranks(*arguments, "out.png")
    while not list(tmp_path.glob("out.*.checkpoint")):
        assert first.poll() is None, first.communicate()
        time.sleep(0.005)
    second.kill()
    assert "another process of this run has stopped" in first.communicate(timeout=120)[1] and first.returncode == 1
    second.communicate()
    for output in ("out.png", "unbroken.png"):
        for rank in start_ranks(*arguments, output, "--resume"):
            log = rank.communicate(timeout=300)[1]
            assert rank.returncode == 0, log
    assert Image.open("out.png").tobytes() == Image.open("unbroken.png").tobytes()


@pytest.mark.slow
def test_ranks_share_a_folder_and_all_report_a_bad_file(tmp_path):
    make_folder(tmp_path / "in")
    ranks = start_ranks(*COMMAND[:3], "in", *COMMAND[4:], *LAYERS, "--iterations", "2", "-o", "out", "--format", "jpg")
    (out, err), (other_out, _) = (rank.communicate(timeout=300) for rank in ranks)
    assert [rank.returncode for rank in ranks] == [1, 1] and "1 of the photographs failed: 'b.jpg'" in err
    assert (out.count("Saved"), other_out.count("Saved"), len(list(tmp_path.glob("out/*.jpg")))) == (1, 2, 3)
