"""Blends, masks, colours, starts, layers, textures, saved styles and formats."""

import io
import math
from unittest import mock

import imagecodecs
import numpy as np
import pytest
import safetensors.torch
import tifffile
import torch
from PIL import Image

import demitasse as dt
from demitasse.options import StyleOptions
from demitasse.style.io.canvas import Canvas
from tests.pictures import CPU, LEFT, PAINTING, PHOTO, SHALLOW, STORED, paint

RED, BLUE = (Image.new("RGB", (64, 64), colour) for colour in ((200, 30, 30), (30, 30, 200)))


def pixels(result):
    return np.asarray(result.image).astype(float)


def redness(values):
    return (values[..., 0] - values[..., 2]).mean()


def test_a_blend_lies_between_its_styles():
    options = SHALLOW | {"content_weight": 0, "iterations": 15}
    shades = [
        redness(pixels(paint(style=[RED, BLUE], blend=blend, **options))) for blend in ("1, 0", [3, 1], None, "0,2")
    ]
    assert shades == sorted(shades, reverse=True) and shades[0] > 100 and shades[-1] < -100
    assert paint(style=[PAINTING, RED], blend=[5, 0]).image == paint().image


def test_masks_give_regions_their_own_styles():
    values = pixels(paint(style=[RED, BLUE], mask=[LEFT, ~LEFT], content_weight=0, iterations=20, **SHALLOW))
    assert redness(values[:, :26]) > 100 and redness(values[:, 38:]) < -100


@pytest.mark.parametrize("options", [{}, {"scales": 2, "init": "noise", "colors": "keep"}])
def test_what_no_mask_covers_is_untouched(options):
    drawn = np.dstack([np.zeros((43, 64, 3), bool), LEFT])  # Black on nothing.
    values, photo = pixels(paint(mask=LEFT, **options)), np.asarray(PHOTO)
    assert (values[:, 32:] == photo[:, 32:]).all() and np.abs(values - photo)[:, :32].mean() > 3
    assert (pixels(paint(mask=drawn, **options)) == values).all()


def test_a_cut_out_counts_by_its_opacity_and_a_drawing_by_its_white():
    expected, opaque = paint(mask=LEFT).image, np.uint8(255) * LEFT
    for colours in PHOTO, PHOTO.convert("L"), BLUE.resize(PHOTO.size):
        assert paint(mask=np.dstack([colours, opaque])).image == expected
    with_margin = np.dstack([opaque, np.uint8(255) * (np.arange(64) < 50)[None].repeat(43, 0)])
    assert paint(mask=with_margin).image == expected


def test_a_mask_is_inverted_and_feathered():
    assert paint(mask=~LEFT, invert_mask=True).image == paint(mask=LEFT).image
    start = {"init": "noise", "iterations": 1, "palette_weight": 0}
    noise = pixels(paint(mask=LEFT | True, **start))
    feathered = pixels(paint(Image.new("RGB", PHOTO.size), mask=LEFT.repeat(2, 0).repeat(2, 1), feather=8, **start))
    edge = [(1 + math.erf((31.5 - x) / (4 * math.sqrt(2)))) / 2 for x in range(64)]  # A Gaussian's, of deviation 4.
    np.testing.assert_allclose(feathered.sum((0, 2)) / noise.sum((0, 2)), edge, atol=0.02)


def test_an_empty_mask_leaves_all_and_a_full_one_is_none():
    assert paint(mask=LEFT & False).image == PHOTO
    assert paint(mask=LEFT | True).loss == pytest.approx(paint().loss, rel=1e-3)


def test_kept_colours_change_the_luminance_alone():
    ours, photo = (
        np.asarray(i.convert("YCbCr")).astype(float) for i in (paint(colors="keep", iterations=10).image, PHOTO)
    )
    changes = np.median(np.abs(ours - photo), (0, 1))
    assert changes[0] > 3 and changes[1:].max() <= 1


@pytest.mark.parametrize("style", [PAINTING, PAINTING.convert("L"), BLUE])
def test_matched_colours_stay_near_the_photographs(style):
    results = [paint(style=style, colors=colors, iterations=12, **SHALLOW) for colors in ("match", "style")]
    near, far = (np.abs(pixels(result).mean((0, 1)) - np.mean(PHOTO, (0, 1))).max() for result in results)
    assert np.isfinite(results[0].loss) and near < far / 2


def test_only_visible_colours_are_matched():
    cut_out = np.dstack([PHOTO, np.uint8(255) * LEFT])
    found = Canvas(cut_out, PHOTO.size, StyleOptions(colors="match"), CPU, math.inf).moments_to_match(PHOTO.size)
    visible = np.asarray(PHOTO)[LEFT] / 255
    np.testing.assert_allclose(found.spread @ found.spread, np.cov(visible.T, bias=True) + 1e-4 * np.eye(3), atol=1e-6)


def test_the_start_is_the_picture_given_and_the_sizes_go_on_from_its():
    assert paint(init=PHOTO.rotate(180), iterations=1).image == PHOTO.rotate(180)
    assert abs(pixels(paint(init="noise", iterations=1, palette_weight=0)).mean() - 127.5) < 1
    sizes = []
    paint(size=880, init=PHOTO.resize((440, 296)), iterations=1, on_step=lambda s: sizes.append(s.size[0]), **SHALLOW)
    assert sizes == [440, 880]


def test_layers_count_by_their_weights():
    def loss(layers):
        return paint(iterations=1, style_layers=layers, tv_weight=0).loss

    mixed = (loss("relu1_2") + 3 * loss(["relu5_2"])) / 4
    assert loss("relu1_2, relu5_2: 3") == loss({"relu1_2": 1, "relu5_2": 3}) == pytest.approx(mixed, rel=1e-5)


def test_a_texture_has_the_styles_proportions_and_colours():
    result = paint(None, iterations=25, **SHALLOW)
    assert result.image.size == PAINTING.size
    np.testing.assert_allclose(pixels(result).mean((0, 1)), np.mean(PAINTING, (0, 1)), atol=15)


def test_saved_statistics_stand_in_for_the_painting(tmp_path):
    dt.save_style(PAINTING, path := tmp_path / "style.safetensors", size=64, device="cpu")
    assert paint(style=path, scales=2).image == paint(scales=2).image
    assert paint(None, path, iterations=1).image.size == PAINTING.size
    safetensors.torch.save_file({"a": torch.ones(1)}, path, {"format": "demitasse-style", "version": "99"})
    with pytest.raises(ValueError, match="not a style that this version"):
        paint(style=path)


@pytest.mark.parametrize(
    "options",
    [{"size": 90}, {"size": "full"}, {"style_scale": 0.7}, {"pooling": "average"}, {"colors": "match"}, SHALLOW],
)
def test_a_saved_style_works_with_other_options(options, tmp_path):
    dt.save_style(PAINTING, path := tmp_path / "style.safetensors", size=48, style_layers="relu1_1", device="cpu")
    assert paint(style=path, iterations=2, **options).image == paint(iterations=2, **options).image


def test_a_saved_style_is_not_encoded_again_at_its_own_size_and_precision(tmp_path):
    dt.save_style(PAINTING, path := tmp_path / "style.safetensors", size=64, device="cpu")
    with mock.patch("demitasse.style.io.styles.style_grams", side_effect=AssertionError("encoded again")):
        assert np.isfinite(paint(style=path, iterations=1, precision="float32").loss)


def test_a_saved_style_holds_nothing_that_was_erased(tmp_path):
    erased = np.dstack([PHOTO, np.uint8(255) * LEFT])
    dt.save_style(erased, path := tmp_path / "style.safetensors", size=32, style_layers="relu1_1", device="cpu")
    held = imagecodecs.png_decode(safetensors.torch.load_file(path)["painting"].numpy())
    assert np.array_equal(held, erased * LEFT[..., None])


def test_damage_in_a_saved_style_is_found(tmp_path):
    data = bytearray((STORED / "style-2.safetensors").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "style.safetensors").write_bytes(data)
    with pytest.raises(ValueError, match="is damaged"):
        paint(style=tmp_path / "style.safetensors")


@pytest.mark.parametrize("options", [{"padding": "zero"}, {"method": "neighbors"}])
def test_a_saved_style_gives_what_its_matrices_lack_from_its_painting(options, tmp_path):
    dt.save_style(PAINTING, path := tmp_path / "style.safetensors", size=64, device="cpu")
    assert paint(style=path, **options).image == paint(**options).image


@pytest.mark.parametrize(("version", "size"), [(2, 64), (2, 80), (3, 64), (3, 80)])
def test_each_version_of_a_saved_style_opens(version, size):
    options = {"style_layers": "relu1_1", "content_layers": "relu1_1", "iterations": 1, "size": size}
    stored = paint(style=STORED / f"style-{version}.safetensors", **options)
    assert stored.loss == pytest.approx(paint(**options).loss, rel=1e-4)


@pytest.mark.parametrize("method", ["wasserstein", "neighbors"])
def test_version_1_of_a_saved_style_paints_without_what_it_lacks(method, caplog):
    options = {"style_layers": "relu1_1", "content_layers": "relu1_1", "iterations": 1, "padding": "zero"}
    with caplog.at_level("INFO", "demitasse"):
        stored = paint(style=STORED / "style-1.safetensors", method=method, **options)
    assert stored.loss == pytest.approx(paint(palette_weight=0, **options).loss, rel=1e-4)
    assert "no palette" in caplog.text
    steps, blend = [], [STORED / "style-1.safetensors", RED]
    paint(style=blend, style_layers="relu1_1", method=method, on_step=steps.append)
    assert steps[-1].loss < steps[0].loss


def test_version_1_of_a_saved_style_says_what_it_lacks():
    for options, words in ({"size": 48}, "at 48 px"), ({"pooling": "average"}, "another backbone or pooling"):
        with pytest.raises(ValueError, match=words):
            paint(style=STORED / "style-1.safetensors", style_layers="relu1_1", **options)


def test_a_tiff_has_16_bits_and_the_alpha(tmp_path):
    content = PHOTO.copy()
    content.putalpha(Image.linear_gradient("L").resize(PHOTO.size))
    (result := paint(content)).save(tmp_path / "out.tif")
    deep = tifffile.imread(tmp_path / "out.tif")
    assert deep.dtype == np.uint16 and len(np.unique(deep[..., 0])) > 1000
    assert np.abs(deep / 257 - pixels(result)).max() <= 0.51


@pytest.mark.parametrize(("given", "written"), [(".tif", ".tif"), (".png", ".png"), (".png", ".tif")])
def test_16_bits_go_through_where_no_mask_covers(given, written, tmp_path):
    deep = np.random.default_rng(0).integers(300, 65536, (43, 64, 4), np.uint16)
    imagecodecs.imwrite(tmp_path / f"photo{given}", deep)
    paint(tmp_path / f"photo{given}", mask=LEFT, output=tmp_path / f"out{written}")
    found = imagecodecs.imread(tmp_path / f"out{written}")
    assert np.array_equal(found[:, 32:], deep[:, 32:]) and np.array_equal(found[..., 3], deep[..., 3])
    assert np.abs(found[:, :32, :3].astype(int) - deep[:, :32, :3]).mean() > 500


def test_an_animation_is_not_taken_for_its_first_frame(tmp_path):
    PHOTO.save(tmp_path / "clip.gif", append_images=[PHOTO.rotate(180)])
    with pytest.raises(ValueError, match=r"clip\.gif' is an animation"):
        paint(tmp_path / "clip.gif")


def test_full_size_is_the_upright_photographs_and_has_a_limit(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.resize((70, 50)).save(tmp_path / "phone.jpg", exif=exif)
    assert paint(tmp_path / "phone.jpg", size="full", iterations=1).image.size == (50, 70)
    Image.new("1", (20000, 64)).save(file := io.BytesIO(), "PNG")
    (tmp_path / "wide.png").write_bytes(file.getvalue()[:60])
    with pytest.raises(ValueError, match="20000×64, past the limit of 16383"):
        paint(tmp_path / "wide.png", size="full")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"blend": "1,2"}, "blend needs a weight for each of the 1"),
        ({"blend": "much"}, "blend must be numbers"),
        ({"mask": [LEFT, LEFT]}, "one mask, or one for each"),
        ({"mask": LEFT.T}, "mask picture has the proportions 43×64"),
        ({"init": "nois"}, "start picture 'nois' cannot be opened"),
        ({"style_layers": "conv1_1"}, "no layer 'conv1_1': its layers are relu1_1, "),
        ({"colors": "grey"}, "colors must be one of"),
        ({"feather": 3}, "feather needs a mask"),
        ({"dpi": 0}, "dpi must be from 1"),
        ({"style": [PAINTING] * 501}, "past the limit of 500"),
        ({"resume": True}, "need an output"),
        ({"content": None, "colors": "keep"}, "needs a photograph"),
        ({"distributed": True}, "init_process_group"),
    ],
)
def test_a_bad_option_is_explained(options, words):
    with pytest.raises((ValueError, OSError), match=words):
        paint(**options)
