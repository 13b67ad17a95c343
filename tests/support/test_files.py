"""Writing files so that none is lost, half written, or left over."""

import os
import sys
from unittest import mock

import pytest
from PIL import Image

from demitasse._support import files, saving
from tests.pictures import names_in

OUTPUT = saving.Output(Image.new("RGB", (8, 8), "red"))
links = pytest.mark.skipif(sys.platform == "win32", reason="Windows lets only administrators make links")


@pytest.mark.parametrize("replace", [True, False])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(replace, tmp_path):
    (path := tmp_path / "out.png").write_text("old")

    def fail(image, file, *_, **__):
        file.write(b"half")
        assert [path.name for path in tmp_path.glob("*.png")] == ["out.png"]  # What a kill would leave.
        raise OSError("disk full")

    with mock.patch.object(Image.Image, "save", fail), pytest.raises(OSError, match="disk full"):
        saving.save(OUTPUT, path, replace=replace)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_name_that_is_taken_gets_a_number(has_links, tmp_path, monkeypatch):
    if not has_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    paths = [files.write_new(tmp_path / "a.txt", lambda file, text=text: file.write(text)) for text in (b"1", b"2")]
    assert [(path.name, path.read_text()) for path in paths] == [("a.txt", "1"), ("a-2.txt", "2")]
    assert len(names_in(tmp_path)) == 2


def test_a_killed_writers_file_is_swept_up_and_a_living_ones_is_not(tmp_path):
    with files.replacing(tmp_path / "slow.txt") as slow:
        slow.write(b"slow")
        (tmp_path / ".demitasse-0123456789abcdef.part").write_text("left by a kill")
        for path in tmp_path.iterdir():
            os.utime(path, (1e9, 1e9))
        saving.save(OUTPUT, tmp_path / "out.png")
    assert names_in(tmp_path) == ["out.png", "slow.txt"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "private.png").touch(0o600)
    saving.save(OUTPUT, path)
    assert path.stat().st_mode & 0o777 == 0o600 and Image.open(path).getpixel((0, 0)) == (255, 0, 0)


@links
def test_an_input_is_not_replaced_under_any_name(tmp_path):
    (photo := tmp_path / "photo.png").write_text("photo")
    (tmp_path / "soft.png").symlink_to(photo)
    (tmp_path / "hard.png").hardlink_to(photo)
    for name in ("photo.png", "soft.png", "hard.png", f"../{tmp_path.name}/photo.png"):
        with pytest.raises(ValueError, match="is one of the inputs"):
            saving.save(OUTPUT, tmp_path / name, [photo])
    assert photo.read_text() == "photo"


@links
def test_a_loop_of_links_and_an_endless_name_are_explained(tmp_path):
    (tmp_path / "loop.png").symlink_to("loop.png")
    for name, words in ("loop.png", "too many levels of symbolic links"), ("a" * 300 + ".png", "file name too long"):
        with pytest.raises(OSError, match=f"{name}' cannot be written: {words}"):
            files.check_output(tmp_path / name, saving.FORMATS, ())
