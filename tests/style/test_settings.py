"""What an output carries: its settings, its print size and its colour space. And options that come from files."""

import hashlib
import io
import json
import re
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

import demitasse as dt
from demitasse._support import metadata, saving
from demitasse.options import StyleOptions
from demitasse.style.io import presets, settings
from tests.pictures import LEFT, PAINTING, PHOTO, SHALLOW, STORED, paint

ENDINGS = ".png", ".jpg", ".webp", ".tif"
LOOK = SHALLOW | {"size": 50, "seed": 3, "style_weight": 7.3, "blend": "1,2", "colors": "keep", "scales": 2}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resolved(**options):
    return presets.resolve((), options, 1)


def rewritten(path, change):
    """A picture whose settings, as plain JSON, went through `change`."""
    change(plain := json.loads(settings.require(Path(path)).text()))
    return saving.save(saving.Output(PHOTO, json.dumps(plain)), Path("rewritten.png"))


@pytest.mark.parametrize("ending", ENDINGS)
def test_like_gives_the_same_file(ending):
    inputs = {"content": PHOTO, "style": [PAINTING, PHOTO], "mask": LEFT, "device": "cpu"}
    first = paint(**inputs, **LOOK, invert_mask=True, feather=1.5, dpi=240, output=f"first{ending}")
    second = dt.stylize(**inputs, like=first.path, output=f"second{ending}")
    assert first.image == second.image != paint(**inputs, size=50).image
    assert Image.open(first.path).tobytes() == Image.open(second.path).tobytes()
    assert not settings.require(first.path).differences(settings.require(second.path))


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_output_has_digests_and_nothing_private(ending, tmp_path):
    exif, secret = Image.Exif(), tmp_path / "Secret"
    exif[0x013B], exif[0x011A], exif[0x011B] = "Secret artist", 300, 300
    secret.mkdir()
    PHOTO.save(secret / "photo.jpg", exif=exif, comment="Secret place", xmp=b"Secret owner")
    for name in "painting", "mask", "start":
        PHOTO.save(secret / f"{name}.png")
    (secret / "look.toml").write_text("mask = 'mask.png'\ninit = 'start.png'")
    path = paint(secret / "photo.jpg", secret / "painting.png", config=secret / "look.toml", output=f"o{ending}").path
    assert not re.search(rb"Secret|photo\.|look\.toml", path.read_bytes())
    inputs = settings.require(path).inputs
    assert inputs["content"] == [hashlib.sha256((secret / "photo.jpg").read_bytes()).hexdigest()[:16]]
    assert list(inputs) == ["content", "style", "mask", "init"]


def test_version_1_of_the_settings_opens():
    options = resolved(like=STORED / "settings-1.png")
    assert (options.size, options.style_weight, options.pooling, options.dpi) == (32, 7.5, "average", 300)
    assert options.style_layers == {"relu1_1": 0.25, "relu2_1": 0.75}
    assert (options.method, options.padding, options.detail_weight, options.palette_weight) == ("gram", "zero", 0, 0)


def test_settings_outlive_an_editor_that_rewrites_the_xmp():
    note = settings.require(STORED / "settings-1.png").text().replace('"', "&quot;")
    xmp = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d xmlns:ns1="urn:demitasse:" ns1:settings="{note}"/></x:xmpmeta>'
    PHOTO.save("edited.jpg", xmp=xmp.encode())
    assert resolved(like="edited.jpg").style_weight == 7.5


def test_what_info_shows_serves_as_a_config():
    path = paint(output="out.png", style_layers="relu1_1,relu2_1:2", max_memory="8GB").path
    Path("look.toml").write_text(presets.as_config(settings.require(path)))
    assert dt.stylize(PHOTO, PAINTING, config="look.toml", device="cpu").image.tobytes() == Image.open(path).tobytes()


def test_a_trials_memory_limit_does_not_hold_for_another_size():
    path = paint(output="out.png", max_memory="8GB", iterations=1).path
    assert (resolved(like=path).max_memory, resolved(like=path, size=6000).max_memory) == ("8GB", None)


def test_like_says_what_a_picture_cannot_hold():
    path = paint(style=[PAINTING, PHOTO], blend="1,2", mask=LEFT, feather=2, init=PHOTO, output="out.png").path
    with pytest.warns(UserWarning) as caught:
        options = resolved(like=path, iterations="auto")
    assert [re.search("--mask|--init|blend", str(each.message))[0] for each in caught] == ["--mask", "--init", "blend"]
    assert (options.feather, options.blend, options.iterations, options.size) == (0, None, None, 64)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda plain: plain.update(version=2), "of a newer demitasse"),
        (lambda plain: plain.update(options=[]), "damaged"),
        (lambda plain: plain["options"].update(init="private.png"), "damaged"),
        (lambda plain: plain["options"].update(size=-1), r"in the picture 'rewritten\.png', size must"),
        (lambda plain: plain["options"].pop("backbone"), "give that too, with --backbone"),
        (lambda plain: plain["chosen"].append("sparkle"), "'sparkle', which this version of demitasse lacks"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(change, words):
    with pytest.raises(ValueError, match=words):
        resolved(like=rewritten(STORED / "settings-1.png", change))


def test_a_config_is_read_as_people_save_it(tmp_path):
    (tmp_path / "looks").mkdir()
    text = "# Mine\r\nStyle-Weight = 5\r\nblend = [1]\r\nmask = ['m.png']\r\ninit = 'noise'\r\nsize = 'full'\r\n"
    Path("looks/a.toml").write_text(text, "utf-8-sig", newline="")
    expected = {"style_weight": 5, "blend": [1], "mask": Path("looks/m.png"), "init": "noise", "size": "full"}
    assert resolved(config="looks/a.toml") == StyleOptions(**expected, config="looks/a.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"colours = 'keep'", "'colours', which is no option for it: did you mean colors"),
        (b"[stylize]\nsize = 5", "under no heading"),
        (b"colors = keep", "line 1.* in single quotes"),
        (b"tv_weight = '1'", "tv_weight must be a number"),
        (b"invert_mask = 'no'", "invert_mask must be true or false"),
        (b"mask = 3", "mask must be text"),
        (b"tv_weight = 1\ntv-weight = 2", "tv_weight twice"),
        ("size = 5".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_a_config_is_named(text, words):
    Path("look.toml").write_bytes(text)
    with pytest.raises(ValueError, match=rf"'look\.toml'.*{words}"):
        resolved(config="look.toml")


def stated_dpi(path):
    """As Pillow reads it: for JPEG, whose own field is a whole number, and for WebP, from EXIF."""
    with Image.open(path) as image:
        exif = image.getexif()
        return (exif[0x011A], exif[0x011B]) if image.format in ("JPEG", "WEBP") else image.info["dpi"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_print_size_is_kept_and_the_colours_are_tagged(ending):
    PHOTO.resize((640, 430)).save("photo.jpg", dpi=(305, 305))
    path = paint("photo.jpg", iterations=1, output=f"out{ending}").path
    assert list(map(float, stated_dpi(path))) == pytest.approx([30.5, 30.5], abs=0.02)
    assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(Image.open(path).info["icc_profile"]))
    path = paint("photo.jpg", iterations=1, dpi=600, output=f"out{ending}").path
    assert list(map(float, stated_dpi(path))) == pytest.approx([600, 600], abs=0.02)


def test_a_png_of_16_bits_carries_all_that_too():
    path = paint(np.asarray(PHOTO) / 256, iterations=1, dpi=254, output="out.png").path
    with Image.open(path) as image:
        assert path.read_bytes()[24] == 16 and image.info["dpi"] == (254, 254) and "icc_profile" in image.info
        image.load()  # Checks each chunk's checksum.
    assert settings.require(path).options["dpi"] == 254


def test_a_resolution_is_read_from_each_format_and_none_is_made_up():
    pillow_heif.register_heif_opener()
    exif, camera = Image.Exif(), Image.Exif()
    exif[0x011A], exif[0x011B], exif[0x0128], exif[0x0112], camera[0x010F] = 100, 50, 3, 6, "A camera"
    for ending in ENDINGS:
        PHOTO.save(f"turned{ending}", exif=exif)
        PHOTO.save(f"plain{ending}", exif=camera)
        assert metadata.dpi_of(Image.open(f"turned{ending}")) == (127, 254)
        assert metadata.dpi_of(Image.open(f"plain{ending}")) is None
    for own, in_exif in (72, 300), (300, 72):
        PHOTO.save("both.jpg", dpi=(own, own), exif=metadata.exif_with((in_exif, in_exif)))
        assert metadata.dpi_of(Image.open("both.jpg")) == (300, 300)
    PHOTO.save("phone.heic", exif=metadata.exif_with((72, 72)).tobytes())
    assert metadata.dpi_of(Image.open("phone.heic")) == (72, 72)
