"""Folders of photographs, and one photograph in each of many styles."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import demitasse as dt
from demitasse._support import saving
from demitasse.style.io import contact_sheet, settings
from demitasse.style.io.run_files import RunFiles
from tests.pictures import LEFT, PAINTING, PHOTO, SHALLOW, make_folder, names_in, paint

QUICK = SHALLOW | {"size": 64, "iterations": 2, "device": "cpu"}
RED = Image.new("RGB", (64, 64), (200, 30, 30))


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "in", "paintings":
        Path(folder).mkdir()
    PHOTO.save("in/a.png")
    PAINTING.save("paintings/night.png")
    RED.save("paintings/red.png")


def outcomes(folder="in", style=PAINTING, output="out", **options):
    found = {}
    failures = dt.stylize_folder(folder, style, output, on_photo=found.__setitem__, **QUICK | options)
    assert failures == {path: what for path, what in found.items() if isinstance(what, Exception)}
    return list(found.values())


def test_a_folder_goes_past_a_bad_file_and_skips_what_is_done():
    make_folder(Path("mixed"))
    outcomes("mixed")
    assert names_in("out") == ["a.JPG.png", "a.png.png", "c.png"]
    assert Image.open("out/a.png.png").tobytes() == paint(**QUICK).image.tobytes()
    Path("out/c.png").unlink()
    assert [type(what).__name__ for what in outcomes("mixed")] == ["NoneType", "NoneType", "InputError", "Result"]


@pytest.mark.parametrize(
    ("change", "name"),
    [({"style": RED}, "painting"), ({"seed": 1}, "seed"), ({"mask": LEFT}, "mask"), ({"dpi": 300}, "dpi")],
)
def test_a_stale_picture_is_named_and_kept_unless_overwritten(change, name):
    before = outcomes()[0].path.read_bytes()
    (error,) = outcomes(**change)
    assert isinstance(error, FileExistsError) and f"a.png' was painted with other settings ({name})" in str(error)
    assert Path("out/a.png").read_bytes() == before
    assert outcomes(**change, overwrite=True)[0].path.read_bytes() != before
    assert outcomes(**change, overwrite=True) == [None] and isinstance(outcomes()[0], FileExistsError)


def test_a_picture_of_a_changed_photograph_is_stale():
    outcomes()
    PHOTO.rotate(180).save("in/a.png")
    assert "(photograph)" in str(outcomes()[0])


def test_another_version_its_defaults_and_the_memory_make_nothing_stale():
    found = settings.require(path := outcomes()[0].path)
    older = dataclasses.replace(found, demitasse="0.0.1", options=found.options | {"tv_weight": 9, "gone": 1})
    saving.save(saving.Output(PHOTO, older.text()), path)
    assert outcomes(max_memory="8GB", checkpoint_every=5) == [None]


def test_a_picture_without_settings_is_done_unless_overwritten():
    Path("out").mkdir()
    PHOTO.save("out/a.png")
    assert outcomes() == [None] and outcomes(overwrite=True)[0].path == Path("out/a.png")


def test_a_kill_just_after_saving_leaves_nothing_behind(monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(RunFiles, "clear", lambda _: None)
        outcomes(checkpoint_every=0)
    assert len(names_in("out")) == 3 and outcomes() == [None] and names_in("out") == ["a.png"]


def test_what_is_not_painted_is_named():
    PHOTO.save("in/b.gif", append_images=[RED])
    for name in "c.MOV", "d.CR2", ".DS_Store", "Thumbs.db":
        Path("in", name).touch()
    for name in "holiday", "out":
        Path("in", name).mkdir()
    with pytest.warns(UserWarning, match=r"^skipping 'b\.gif', 'c\.MOV', 'd\.CR2', 'holiday' in 'in'"):
        assert len(outcomes(output="in/out")) == 1


@pytest.mark.parametrize(
    ("output", "words"),
    [("x.png", "give a folder's name, and --format png"), ("in/a.png", "is a file"), ("in", "another")],
)
def test_a_wrong_output_for_a_folder_is_explained(output, words):
    with pytest.raises(ValueError, match=words):
        outcomes(output=output)
    assert names_in() == ["in", "paintings"]


def test_each_picture_is_that_of_a_single_run_and_is_on_the_sheet():
    PHOTO.rotate(180).save("in/b.png")
    Path("paintings/bad.jpg").write_text("not a picture")
    dt.save_style(RED, "paintings/saved.safetensors", size=32, device="cpu")
    (sheet,), failures = dt.stylize_each("in", "paintings", "out", **QUICK)
    assert list(failures) == [Path("out/a_bad.png"), Path("out/b_bad.png")] and sheet == Path("out/in-sheet.jpg")
    assert Image.open("out/b_red.png").tobytes() == paint("in/b.png", RED, **QUICK).image.tobytes()
    shown = Image.open(sheet)
    for row, photo in enumerate("ab"):
        for column, painting in enumerate(("night", "red", "saved")):
            left, top = 16 + 400 * column, 16 + 330 * row
            cell = shown.crop((left, top, left + 384, top + 258)).resize(PHOTO.size)
            assert np.abs(np.asarray(cell, int) - np.asarray(Image.open(f"out/{photo}_{painting}.png"))).mean() < 4
            assert shown.crop((left + 56, top + 262, left + 384, top + 310)).convert("L").getextrema()[1] > 200


def test_a_sheet_replaces_only_a_sheet_and_goes_on_over_pages(monkeypatch):
    monkeypatch.setattr(contact_sheet, "_MOST_ROWS", 1)
    Path("out").mkdir()
    RED.save("out/a-sheet.jpg")
    RED.save("red.png")
    own = Path("out/a-sheet.jpg").read_bytes()
    for _ in range(2):
        sheets, _ = dt.stylize_each("in/a.png", ["paintings", "red.png"], "out", format="jpg", **QUICK)
        assert [sheet.name for sheet in sheets] == ["a-sheet-2.jpg", "a-sheet2.jpg"]
    assert Path("out/a-sheet.jpg").read_bytes() == own
    assert sorted(path.stem for path in Path("out").glob("a_*")) == ["a_night", "a_red.png", "a_red.png-2"]
