"""Opening pictures as a viewer shows them, and saving them safely."""

import io
import json
import struct
import zlib
from unittest import mock

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

from demitasse._support import metadata, saving
from demitasse._support.deep import open_deep
from demitasse._support.images import open_picture
from tests.processes import python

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
    saving.save(saving.Output(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), tmp_path / f"out{suffix}")
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert image.getpixel((0, 0))[-1] == (255 if suffix == ".jpg" else 0)


@pytest.mark.parametrize("name", ["phone.HEIC", "phone.jpg"])
def test_heic_opens_upright_under_any_name(name, tmp_path):
    upright, exif = np.zeros((64, 32, 3), np.uint8), Image.Exif()
    upright[:32, :16], exif[0x0112] = 255, 6
    turned = pillow_heif.from_bytes("RGB", (64, 32), np.rot90(upright).tobytes())
    turned.save(tmp_path / name, quality=-1, chroma=444, exif=exif.tobytes())
    program = "import sys, demitasse._support.images as i; print(list(i.open_picture(sys.argv[1], None, '').tobytes()))"
    found = json.loads(python("-c", program, tmp_path / name))  # In a process where nothing has set Pillow up.
    assert abs(np.reshape(found, upright.shape) - upright).max() <= 2


def test_heic_may_name_its_colour_space_by_number(tmp_path):
    """Display P3's (200, 100, 50) is sRGB's (215, 93, 31), by the matrix between their primaries."""
    picture = pillow_heif.from_pillow(Image.new("RGB", (32, 20), (200, 100, 50)))
    picture.save(tmp_path / "p3.heic", quality=-1, chroma=444, color_primaries=12, transfer_characteristics=13)
    assert abs(opened(tmp_path / "p3.heic") - (215, 93, 31)).max() <= 3
    picture.save(tmp_path / "hdr.heic", color_primaries=9, transfer_characteristics=16)
    with pytest.raises(ValueError, match=r"hdr\.heic' is in high dynamic range"):
        opened(tmp_path / "hdr.heic")


def test_a_raw_file_is_not_taken_for_its_thumbnail(tmp_path):
    with pytest.raises(ValueError, match="is a camera's RAW file"):
        opened(saved(Image.fromarray(RGB), tmp_path / "DSC1.NEF", format="TIFF"))


DEEP = np.random.default_rng(0).integers(0, 65536, (20, 32, 4), np.uint16)


def opened_deep(source, long_side=None):
    return open_deep(source, open_picture(source, long_side, "content").size, "content")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_of_16_bits_keeps_them(channels, tmp_path):
    imagecodecs.imwrite(tmp_path / "deep.png", DEEP[..., :channels].squeeze().copy())
    places = {1: [0, 0, 0], 2: [0, 0, 0, 1], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[channels]
    assert np.array_equal(opened_deep(tmp_path / "deep.png"), DEEP[..., places])


@pytest.mark.parametrize(
    "how", [{"compression": "lzw"}, {"byteorder": ">"}, {"iccprofile": metadata.srgb_profile()}, {"tile": (16, 16)}]
)
def test_a_tiff_of_16_bits_keeps_them_and_is_upright(how, tmp_path):
    turn = [(0x0112, "H", 1, 6, True)]
    tifffile.imwrite(tmp_path / "deep.tif", np.rot90(DEEP[..., :3]), photometric="rgb", extratags=turn, **how)
    assert np.array_equal(opened_deep(tmp_path / "deep.tif"), DEEP[..., :3])


def test_16_bits_follow_a_profile_and_lose_their_premultiplied_alpha(tmp_path):
    values = np.full((20, 32, 4), (20000, 5001, 100, 32768), np.uint16)
    how = {"photometric": "rgb", "extrasamples": ["assocalpha"], "iccprofile": swapped_profile()}
    tifffile.imwrite(tmp_path / "deep.tif", values, **how)
    assert abs(opened_deep(tmp_path / "deep.tif", 16).astype(int) - (200, 10002, 40000, 32768)).max() < 40


def test_heic_of_10_bits_keeps_them(tmp_path):
    ramp = np.repeat(np.arange(20000, 20000 + 64 * 64, 64, np.uint16), 3)[None].repeat(16, 0)
    pillow_heif.from_bytes("RGB;16", (64, 16), ramp.tobytes()).save(tmp_path / "deep.heic", quality=-1, chroma=444)
    assert abs(opened_deep(tmp_path / "deep.heic").reshape(16, -1).astype(int) - ramp).max() <= 64


def test_8_bits_in_a_wider_type_are_not_deep():
    assert opened_deep(RGB) is opened_deep(RGB / 255) is opened_deep(RGB.astype(np.uint16) * 257) is None
    assert np.array_equal(opened_deep(DEEP / 65535), DEEP)


def test_a_file_that_would_not_fit_in_memory_is_refused_from_its_header(tmp_path):
    whole = saved(Image.new("RGBA", (4000, 3000)), tmp_path / "scan.png", compress_level=1).read_bytes()
    (tmp_path / "scan.png").write_bytes(whole[:100])
    with pytest.raises(ValueError, match=r"scan\.png' is 4000×3000, and needs about 0\.1 GB more memory"):
        open_picture(tmp_path / "scan.png", 128, "content", room=100e6)
