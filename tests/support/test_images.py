"""Opening pictures as a viewer shows them, and saving them safely."""

import io
import struct
import zlib
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageCms

from demitasse._support import saving
from demitasse._support.images import open_picture

RGB = np.random.default_rng(0).integers(0, 256, (20, 32, 3), np.uint8)


def opened(source, long_side=32):
    return np.asarray(open_picture(source, long_side, "content")).astype(int)


def saved(image, path, **settings):
    image.save(path, **settings)
    return path


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def press_profile():
    """A CMYK profile of a press on which only black ink shows."""
    corners = bytes(value for ink in range(16) for value in (0 if ink & 1 else 255, 128, 128))
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * (i % 4 == 0) for i in range(9)))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI", 144 + len(table), 2 << 24) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_a_phone_picture_is_upright(suffix, tmp_path):
    upright, exif = np.zeros((64, 32, 3), np.uint8), Image.Exif()
    upright[:32, :16], exif[0x0112] = 255, 6
    path = saved(Image.fromarray(np.rot90(upright)), tmp_path / f"phone{suffix}", exif=exif, quality=100)
    with Image.open(path) as image:
        for source in (path, image):
            assert abs(opened(source, 64) - upright).max() < 8


@pytest.mark.parametrize(("suffix", "order"), [(".png", "<"), (".tif", "<"), (".tif", ">"), (".pgm", "<")])
def test_16_bit_grey_is_scaled(suffix, order, tmp_path):
    image = Image.fromarray((RGB[..., 0].astype(np.uint16) * 257).astype(f"{order}u2"))
    assert (opened(saved(image, tmp_path / f"deep{suffix}")) == RGB[..., :1]).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_an_embedded_profile_is_applied(mode, tmp_path):
    image = Image.new("RGB", (32, 20), (204, 51, 0)).convert(mode)
    assert abs(opened(saved(image, tmp_path / "wide.png", icc_profile=swapped_profile())) - (0, 51, 204)).max() <= 2


def test_a_broken_profile_is_ignored(tmp_path):
    assert (opened(saved(Image.fromarray(RGB), tmp_path / "odd.png", icc_profile=b"nonsense")) == RGB).all()


def test_cmyk_shows_its_inks(tmp_path):
    cyan = Image.new("CMYK", (32, 20), (255, 0, 0, 0))
    assert abs(opened(saved(cyan, tmp_path / "plain.jpg")) - (0, 255, 255)).max() <= 2
    assert abs(opened(saved(cyan, tmp_path / "press.jpg", icc_profile=press_profile())) - 255).max() <= 2


@pytest.mark.parametrize("mode", ["P", "L", "I;16"])
def test_a_transparent_colour_becomes_alpha(mode, tmp_path):
    image = Image.new(mode, (32, 20), 1)
    if mode == "P":
        image.putpalette([0, 0, 0, 9, 9, 9])
    image.paste(0, (0, 0, 16, 20))
    alpha = opened(saved(image, tmp_path / "logo.png", transparency=0))[..., 3]
    assert not alpha[:, :16].any() and (alpha[:, 16:] == 255).all()


def test_hidden_colours_do_not_bleed_when_resizing():
    values = np.zeros((64, 64, 4), np.uint8)
    values[:, :31], values[:, 31:] = (0, 0, 200, 255), (255, 0, 0, 0)
    assert not opened(values)[..., 0].any()


def test_arrays_of_any_usual_type_give_the_same_picture():
    opaque = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    for array in (RGB, RGB / 255, (RGB / 255).astype(np.float32), RGB.astype(np.uint16) * 257, opaque):
        assert np.array_equal(opened(array), RGB)


def test_a_huge_scan_is_decoded_reduced(tmp_path):
    path = saved(Image.new("L", (16000, 12000), 90), tmp_path / "scan.jpg")
    with mock.patch.object(Image.Image, "resize", autospec=True, side_effect=Image.Image.resize) as resize:
        assert abs(opened(path, 512) - 90).max() <= 1
    assert resize.call_args_list[0].args[0].size == (2000, 1500)
    assert Image.MAX_IMAGE_PIXELS is not None


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    data = bytearray(saved(Image.new("L", (1, 1)), tmp_path / "bomb.png").read_bytes())
    data[16:24] = struct.pack(">II", 90000, 90000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "bomb.png").write_bytes(data)
    with pytest.raises(ValueError, match=r"bomb\.png.* 90000×90000, past the limit of 400 megapixels"):
        opened(tmp_path / "bomb.png")


def test_a_bad_picture_is_named_with_the_cause(tmp_path):
    whole = saved(Image.fromarray(RGB), tmp_path / "cut.png").read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "page.jpg").write_text("<html>")
    for source, words in [
        (tmp_path / "cut.png", "cut.png' is damaged or cut short"),
        (tmp_path / "page.jpg", "page.jpg' is not a picture"),
        (tmp_path / "none.jpg", "none.jpg' cannot be opened: no such file"),
        (tmp_path, "cannot be opened: is a directory"),
        (RGB.transpose(2, 0, 1), r"shape .* \(3, 20, 32\)"),
        (RGB * 1.0, "from 0 to 1, got 0 to 255"),
        (RGB * np.nan, "from 0 to 1, got nan"),
        (RGB.astype(int), "uint8, uint16 or floats, got int64"),
        (io.BytesIO(), "a path, a PIL image or an array, got BytesIO"),
    ]:
        with pytest.raises((ValueError, TypeError, OSError), match=f"the content picture.*{words}"):
            opened(source)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".TIFF", ".jpg"])
def test_alpha_is_saved_where_the_format_has_it(suffix, tmp_path):
    saving.save(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), tmp_path / f"out{suffix}", ())
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert image.getpixel((0, 0))[-1] == (255 if suffix == ".jpg" else 0)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out.png").write_text("old")

    def fail(image, file, *_):
        file.write(b"half")
        raise OSError("disk full")

    with mock.patch.object(Image.Image, "save", fail):
        with pytest.raises(OSError, match="disk full"):
            saving.save(Image.fromarray(RGB), path, ())
        with pytest.raises(OSError, match="disk full"):
            saving.save_as_new(lambda new: saving.save(Image.fromarray(RGB), new, ()), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "private.png").touch(0o600)
    saving.save(Image.fromarray(RGB), path, ())
    assert path.stat().st_mode & 0o777 == 0o600 and np.array_equal(opened(path), RGB)


def test_an_input_is_not_replaced_under_any_name(tmp_path):
    (photo := tmp_path / "photo.png").write_text("photo")
    (tmp_path / "soft.png").symlink_to(photo)
    (tmp_path / "hard.png").hardlink_to(photo)
    for name in ("photo.png", "soft.png", "hard.png", f"../{tmp_path.name}/photo.png"):
        with pytest.raises(ValueError, match="is one of the inputs"):
            saving.save(Image.fromarray(RGB), tmp_path / name, [photo])
    assert photo.read_text() == "photo"
