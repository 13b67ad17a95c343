"""Folders of photographs, and one photograph in each of many styles."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import demitasse as dt
from demitasse._support import saving
from demitasse.style.io import contact_sheet, folders, settings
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


def test_a_picture_is_stale_after_a_change_of_the_photographs_pixels_and_not_of_its_tags():
    outcomes()
    (rated := Image.Exif())[0x4746] = 5
    PHOTO.save("in/a.png", exif=rated)
    assert outcomes() == [None]
    PHOTO.rotate(180).save("in/a.png")
    assert "(photograph)" in str(outcomes()[0])


def test_another_version_its_defaults_and_the_memory_make_nothing_stale():
    found = settings.require(path := outcomes()[0].path)
    older = dataclasses.replace(found, demitasse="0.0.1", options=found.options | {"tv_weight": 9, "gone": 1})
    saving.save(saving.Output(PHOTO, older.text()), path)
    assert outcomes(max_memory="8GB", checkpoint_every=5, blend="1", precision=found.options["precision"]) == [None]


def test_a_picture_without_settings_is_done_unless_overwritten():
    Path("out").mkdir()
    PHOTO.save("out/a.png")
    assert outcomes() == [None] and outcomes(overwrite=True)[0].path == Path("out/a.png")


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "tif"])
def test_a_picture_that_is_cut_short_is_not_done(ending):
    whole = (path := outcomes(format=ending)[0].path).read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4])
    assert "is there, but damaged" in str(outcomes(format=ending)[0])
    assert outcomes(format=ending, overwrite=True)[0].path.read_bytes() == whole


def test_long_names_stay_apart_and_do_not_depend_on_other_files():
    def stop(step):
        raise KeyboardInterrupt

    photos = [Path("in", f"{'A wedding ' * 12}{number}.png") for number in (1, 2)]
    Path("in/a.png").rename(photos[1])
    with pytest.raises(KeyboardInterrupt):
        dt.stylize_each("in", "paintings/red.png", "out", on_step=stop, **QUICK)
    PHOTO.rotate(180).save(photos[0])
    assert not dt.stylize_each("in", "paintings/red.png", "out", resume=True, **QUICK).failures
    assert sorted(name[-9:] for name in names_in("out")) == ["1_red.png", "2_red.png", "sheet.jpg"]
    names = folders.joined(
        [(Path("a_b"), Path("c")), (Path("a"), Path("b_c"))], {Path(n): n for n in ("a", "a_b", "b_c", "c")}
    )
    assert len(set(names)) == 2


def test_a_kill_just_after_saving_leaves_nothing_behind(monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(RunFiles, "clear", lambda _: None)
        outcomes(checkpoint_every=0)
    assert len(names_in("out")) == 3 and outcomes() == [None] and names_in("out") == ["a.png"]


def test_what_is_not_painted_is_named():
    PHOTO.save("in/b.gif", append_images=[RED])
    for name in "c.MOV", "d.CR2", "d.xmp", ".DS_Store", "Thumbs.db":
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
            left, top = 16 + 400 * column, 16 + 346 * row
            cell = shown.crop((left, top, left + 384, top + 258)).resize(PHOTO.size)
            assert np.abs(np.asarray(cell, int) - np.asarray(Image.open(f"out/{photo}_{painting}.png"))).mean() < 4
            assert shown.crop((left + 56, top + 262, left + 384, top + 310)).convert("L").getextrema()[1] > 200


def test_a_sheet_replaces_only_a_sheet_and_goes_on_over_pages(monkeypatch):
    monkeypatch.setattr(contact_sheet, "_MOST_ROWS", 1)
    Path("out").mkdir()
    RED.save("out/a-sheet.jpg")
    Path("more").mkdir()
    RED.save("more/red.png")
    own = Path("out/a-sheet.jpg").read_bytes()
    for _ in range(2):
        sheets, _ = dt.stylize_each("in/a.png", ["paintings", "more"], "out", format="jpg", **QUICK)
        assert [sheet.name for sheet in sheets] == ["a-sheet-2.jpg", "a-sheet2.jpg"]
    assert Path("out/a-sheet.jpg").read_bytes() == own
    assert sorted(path.stem for path in Path("out").glob("a_*")) == ["a_more-red", "a_night", "a_paintings-red"]
