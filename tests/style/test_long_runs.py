"""Checkpoints, frames, and several processes."""

import contextlib
import errno
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from os import environ
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from PIL import Image

from demitasse.style.io import settings
from tests.pictures import LEFT, PAINTING, SHALLOW, STORED, example, make_folder, names_in, paint
from tests.style.formulas import OF_0_2

COMMAND = "-m", "demitasse", "stylize", "photo.png", "style.png", "--device", "cpu", "--size", "full"
LOOPBACK = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}.get(sys.platform, {})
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
    assert resumed.image.tobytes() == paint(**options).image.tobytes() == Image.open("out.png").tobytes()
    assert len(later) == 17 - steps and [path.name for path in tmp_path.glob("out*")] == ["out.png"]


def stored_run(version):
    shutil.copy(next(STORED.glob(f"version{version}.*.checkpoint")), ".")
    return [Image.new("RGB", (16, 16), colour) for colour in ("red", "blue")]


@pytest.mark.parametrize(("version", "began_with"), [(1, OF_0_2), (2, {"detail_weight": 1}), (3, {})])
@pytest.mark.parametrize("is_spelt_out", [False, True])
def test_each_version_of_a_checkpoint_goes_on_with_the_settings_that_it_began_with(version, began_with, is_spelt_out):
    pictures, steps, given = stored_run(version), [], began_with if is_spelt_out else {}
    result = paint(*pictures, size=16, output=f"version{version}.png", resume=True, on_step=steps.append, **given)
    assert [step.iteration for step in steps] == [2, 3, 4]
    assert result.loss == pytest.approx(paint(*pictures, size=16, **began_with).loss, rel=1e-2)
    assert settings.require(result.path).options["method"] == began_with.get("method", "wasserstein")


def test_a_default_that_is_asked_for_wins_over_a_checkpoints():
    pictures, options = stored_run(1), {"size": 16, "output": "version1.png", "method": "wasserstein"}
    with pytest.raises(ValueError, match="that run had another method"):
        paint(*pictures, resume=True, **options)
    assert paint(*pictures, **options).image == paint(*pictures, size=16).image


def test_former_defaults_outlast_a_second_stop_and_do_not_make_a_picture_stale():
    pictures = stored_run(1)
    with pytest.raises(KeyboardInterrupt):
        paint(*pictures, size=16, output="version1.png", on_step=until(2, KeyboardInterrupt))
    with pytest.raises(ValueError, match="that run had another palette_weight"):
        paint(*pictures, size=16, output="version1.png", resume=True, palette_weight=5)
    result = paint(*pictures, size=16, output="version1.png")
    assert result.loss == pytest.approx(paint(*pictures, size=16, **OF_0_2).loss, rel=1e-2)
    assert settings.require(result.path).chosen == ["size", "iterations"]


def test_a_run_of_neighbors_goes_on_to_the_same_picture():
    options = SHALLOW | {"scales": 2, "method": "neighbors", "protect": LEFT, "seamless": True}
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(6, KeyboardInterrupt), **options)
    with pytest.raises(ValueError, match="that run had another protect"):
        paint(output="out.png", resume=True, **options | {"protect": ~LEFT})
    assert paint(output="out.png", resume=True, **options).image == paint(**options).image


def test_a_run_goes_on_in_another_precision():
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(3, KeyboardInterrupt), precision="int16")
    steps = []
    paint(output="out.png", resume=True, on_step=steps.append, precision="float32")
    assert [step.iteration for step in steps] == [3, 4]


def test_an_interrupt_leaves_a_finished_picture_alone(tmp_path):
    finished = paint(output="out.png", seed=1).path.read_bytes()
    with pytest.raises(KeyboardInterrupt) as stop:
        paint(output="out.png", on_step=until(2, KeyboardInterrupt))
    (so_far,) = tmp_path.glob("out.unfinished-*.png")
    assert (tmp_path / "out.png").read_bytes() == finished and so_far.name in stop.value.__notes__[0]


def test_resume_goes_on_with_another_ending_and_more_iterations(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(3, KeyboardInterrupt))
    steps = []
    resumed = paint(output="out.tif", resume=True, iterations=6, on_step=steps.append)
    assert [step.iteration for step in steps] == [3, 4, 5, 6] and resumed.image == paint(iterations=6).image
    assert [path.name for path in tmp_path.glob("out*")] == ["out.tif"]


def test_like_finds_the_checkpoint_of_an_unfinished_picture(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(3, KeyboardInterrupt))
    steps = []
    paint(output="out.png", like=next(tmp_path.glob("out.*.png")), on_step=steps.append)
    assert [step.iteration for step in steps] == [3, 4] and names_in() == ["out.png", "photo.png", "style.png"]
    assert settings.require(tmp_path / "out.png").chosen == ["size", "iterations"]


def test_resumed_with_fewer_iterations_a_picture_says_how_many_it_had():
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(3, KeyboardInterrupt))
    resumed = paint(output="out.png", resume=True, iterations=2)
    assert settings.require(resumed.path).options["iterations"] == 3 and resumed.image == paint(iterations=3).image


def test_a_picture_that_cannot_be_saved_keeps_its_checkpoint(tmp_path, monkeypatch):
    def fail_from_now(step):
        if step.iteration == 4:
            failing.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.EIO, "Input/output error")))

    with (
        monkeypatch.context() as failing,
        pytest.raises(OSError, match="the same command finishes"),
        pytest.warns(UserWarning),
    ):
        paint(output="out.png", checkpoint_every=0, on_step=fail_from_now)
    assert sorted(path.suffix for path in tmp_path.glob("out*")) == [".checkpoint", ".png"]


def test_resume_without_a_checkpoint_says_so():
    with pytest.warns(UserWarning, match="no checkpoint beside 'out.png', so this starts afresh"):
        paint(output="out.png", resume=True, iterations=1)


def test_damage_inside_a_checkpoint_is_found(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(3, KeyboardInterrupt))
    (path,) = tmp_path.glob("*.checkpoint")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"is damaged, .* delete it"):
        paint(output="out.png")


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A write fails if it takes the folder's files past `disk.size` bytes."""
    disk, fsync = SimpleNamespace(size=math.inf), os.fsync
    disk.used = lambda: sum(path.stat().st_size for path in tmp_path.iterdir())

    def checked(descriptor):
        fsync(descriptor)
        if disk.used() > disk.size:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", checked)
    return disk


def test_without_room_for_a_checkpoint_there_is_a_warning_and_the_picture(disk, tmp_path):
    disk.size = disk.used() + 50_000
    with pytest.warns(UserWarning, match="no space left on device; the run goes on without a checkpoint") as caught:
        result = paint(output="out.png", checkpoint_every=0)
    assert len(caught) == 1 and result.image == paint().image
    assert names_in() == ["out.png", "photo.png", "style.png"]


def test_a_checkpoint_gives_its_room_to_the_picture(disk):
    def fill_up(step):
        disk.size = disk.used() if step.iteration == 4 else math.inf

    assert paint(output="out.png", checkpoint_every=0, on_step=fill_up).path.name == "out.png"
    assert names_in() == ["out.png", "photo.png", "style.png"]


def test_on_a_full_disk_the_finished_picture_stays(disk, tmp_path):
    finished, disk.size = paint(output="out.png", seed=1).path.read_bytes(), 0
    with pytest.raises(OSError, match=r"'out\.png' cannot be written: no space"), pytest.warns(UserWarning):
        paint(output="out.png")
    assert (tmp_path / "out.png").read_bytes() == finished
    assert names_in() == ["out.png", "photo.png", "style.png"]


@contextlib.contextmanager
def held_open(path):
    """As by a viewer on Windows, where such a file can be neither replaced nor deleted."""

    def refusing(function):
        def call(*paths, **keywords):
            if Path(paths[-1]).resolve() == Path(path).resolve():
                raise PermissionError(errno.EACCES, "Access is denied", str(path))
            return function(*paths, **keywords)

        return call

    with Path(path).open("rb"), contextlib.ExitStack() as stack:
        for name in () if sys.platform == "win32" else ("replace", "unlink"):
            stack.enter_context(mock.patch(f"os.{name}", refusing(getattr(os, name))))
        yield


def test_with_the_output_held_open_the_picture_gets_a_free_name(tmp_path):
    finished = paint(output="out.png", seed=1).path.read_bytes()
    with held_open("out.png"), pytest.warns(UserWarning, match="'out.png' cannot be written.* saved as 'out-2.png'"):
        result = paint(output="out.png")
    assert Image.open(result.path).tobytes() == paint().image.tobytes()
    assert (tmp_path / "out.png").read_bytes() == finished
    assert names_in() == ["out-2.png", "out.png", "photo.png", "style.png"]


def test_with_the_picture_so_far_held_open_the_run_goes_on(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        paint(output="out.png", on_step=until(2, KeyboardInterrupt))
    with held_open(next(tmp_path.glob("out.*.png"))), pytest.warns(UserWarning, match="not kept up to date|deleted"):
        assert paint(output="out.png", checkpoint_every=0).image == paint().image
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_frame_replaces_only_a_frame(tmp_path):
    finished = paint(output="out-00002.png", seed=1).path.read_bytes()
    for _ in range(2):
        paint(output="out.png", save_every=2)
    assert (tmp_path / "out-00002.png").read_bytes() == finished
    assert sorted(path.stem for path in tmp_path.glob("out-*")) == ["out-00002", "out-00002-2", "out-00004"]


def test_frames_are_numbered_by_step(tmp_path):
    result = paint(output="out.png", save_every=2, iterations=4)
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out-00002.png", "out-00004.png", "out.png"]
    assert Image.open("out-00004.png").tobytes() == result.image.tobytes() != Image.open("out-00002.png").tobytes()


def start_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environments = [environ | group | LOOPBACK | {"RANK": rank, "OMP_NUM_THREADS": "1"} for rank in "01"]
    return [subprocess.Popen([sys.executable, *arguments], env=environment, **pipes) for environment in environments]


@pytest.mark.parametrize("method", ["wasserstein", pytest.param("neighbors", marks=pytest.mark.slow)])
def test_two_ranks_under_torchrun_give_the_loss_of_one(method):
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint"
    arguments = (
        *torchrun,
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
        *COMMAND,
        *LAYERS,
        *("--method", method, "--precision", "float32", "--iterations", "4", "-o", "out.png"),
    )
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environ | LOOPBACK)
    (loss,) = re.findall(r"Saved out.png .*loss (.*)\)", done.stdout)
    alone = paint(
        "photo.png", size="full", content_layers=LAYERS[1], style_layers=LAYERS[3], method=method, precision="float32"
    )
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
