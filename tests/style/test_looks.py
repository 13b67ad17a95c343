"""The methods, the palette, protection, seamless pictures and exact sizes."""

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

import demitasse as dt
from demitasse.options import StyleOptions
from demitasse.style.features import encoder
from demitasse.style.io import settings
from demitasse.style.losses import colour_table, hypercolumns, neighbors
from demitasse.style.optim import preconditioner
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from demitasse.style.tiling.tiles import Tiling
from tests.pictures import CPU, LEFT, PAINTING, PHOTO, SHALLOW, example, make_folder, paint, tensor
from tests.style.formulas import padded

RED, BLUE = (Image.new("RGB", (64, 64), colour) for colour in ((200, 30, 30), (30, 30, 200)))


def pixels(result):
    return np.asarray(result.image).astype(float)


def distance(result, part=np.s_[:]):
    return np.abs(pixels(result) - np.asarray(PHOTO))[part].mean()


@pytest.mark.parametrize("method", ["wasserstein", "neighbors"])
def test_style_weight_goes_evenly_from_a_light_touch_to_a_repaint(method):
    changes = [distance(paint(style_weight=w, iterations=12, method=method, **SHALLOW)) for w in (0, 1, 3, 8, 20)]
    steps = np.diff(changes) / changes[-1]
    assert changes[0] < 2 and steps.min() > 0.05 and steps.max() < 0.45


def test_the_table_has_the_nearest_colour_to_within_two_cells():
    generator = torch.Generator().manual_seed(0)
    colours, others = torch.rand(40, 3, generator=generator), torch.rand(5000, 3, generator=generator) * 1.2 - 0.1
    found = colour_table.nearest_colours(colours)[colour_table.cells_of(others, 1)]
    others = others.clamp(0, 1)
    excess = (others - found).norm(dim=1) - torch.cdist(others, colours).amin(1)
    assert excess.min() > -1e-4 and excess.max() < 2 / 48 and excess.median() < 1e-4


def test_the_palette_term_is_the_squared_distance_to_the_nearest_colour():
    def term(style, **options):
        start = {"init": Image.new("RGB", PHOTO.size, (200, 130, 30)), "iterations": 1, "style_weight": 10} | options
        return paint(style=style, palette_weight=8, **start).loss - paint(style=style, palette_weight=0, **start).loss

    to_red, to_blue = (8 * 10 / 20 * (np.hypot(*d) / 255 - 1 / 96) ** 2 for d in ((100, 0), (np.hypot(170, 170), 100)))
    options = SHALLOW | {"method": "gram"}
    assert term(RED, **options) == pytest.approx(to_red, rel=1e-3)
    assert term([BLUE, RED], **options) == pytest.approx(to_red, rel=1e-3)
    assert term([BLUE, RED], blend="1,0", **options) == pytest.approx(to_blue, rel=1e-3)
    assert term([BLUE, RED], mask=[LEFT, ~LEFT], **options) == pytest.approx((to_red + to_blue) / 2, rel=1e-3)


def test_a_grey_painting_gives_a_grey_picture():
    kept, free = (pixels(paint(style=PAINTING.convert("L"), iterations=20, palette_weight=w)).std(2) for w in (100, 0))
    assert kept.mean() < 255 / colour_table.CELLS and kept.mean() < free.mean() / 2


def test_a_blank_photograph_has_no_detail_to_keep():
    blank = Image.new("RGB", (64, 48), "grey")
    assert paint(blank).loss == pytest.approx(paint(blank, detail_weight=0).loss, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"method": "gram"}, {"method": "neighbors"}, {"scales": 2, "feather": 1}])
def test_what_is_protected_stays_near_the_photograph(options):
    result = paint(protect=LEFT, iterations=12, **SHALLOW, **options)
    assert 0 < distance(result, np.s_[:, :28]) < distance(result, np.s_[:, 36:]) / 5


def test_several_masks_protect_all_that_they_cover():
    top = np.arange(43)[:, None] < 20
    assert paint(protect=[LEFT & top, LEFT & ~top]).image == paint(protect=LEFT).image


def test_a_protecting_mask_is_an_input_like_any_other(tmp_path):
    Image.fromarray(LEFT).save(mask := tmp_path / "face.png")
    path = paint(protect=mask, iterations=1, output=tmp_path / "out.png").path
    assert "protect" in settings.require(path).inputs and b"face" not in path.read_bytes()
    with pytest.warns(UserWarning, match="give it with --protect"):
        paint(like=path)
    with pytest.raises(ValueError, match="is one of the inputs"):
        paint(protect=mask, output=mask)
    (tmp_path / "look.toml").write_text("protect = 'face.png'")
    assert paint(config=tmp_path / "look.toml").image == paint(protect=LEFT).image


@pytest.mark.parametrize("options", [{"protect": LEFT}, {"method": "neighbors"}])
def test_a_texture_refuses_what_needs_a_photograph(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}.* needs a photograph"):
        paint(None, **options)


@pytest.mark.parametrize("turns", [0, 1])
def test_a_turned_painting_is_matched_with_its_own_places(turns):
    tiled = TiledEncoder(encoder.load(StyleOptions(), CPU))
    painting = tensor(example("starry_night.jpg", (64, 48)))
    sample, turned = hypercolumns.sample(tiled, painting, None, 10**4), painting.rot90(turns, (2, 3))
    ((tile, rows),) = neighbors.nearest_rows(tiled, turned, [sample]).items()
    is_own = (sample[rows[:, 0]] == hypercolumns.of_tile(tiled.encoder, turned, tile)).all(3)
    assert len(sample) == 4 * 16 * 12 and is_own.float().mean() > 0.98


def test_the_matches_alone_draw_the_photographs_forms():
    options = SHALLOW | {"iterations": 30, "init": "noise", "content_weight": 0, "detail_weight": 0}

    def likeness(method):
        pictures = paint(method=method, **options).image, PHOTO
        return np.corrcoef([np.ravel(picture.convert("L").reduce(4)) for picture in pictures])[0, 1]

    assert likeness("neighbors") > 0.5 > likeness("wasserstein")


def test_neighbors_take_masks_blends_and_only_what_is_visible():
    options = SHALLOW | {"method": "neighbors", "iterations": 10}
    values = pixels(paint(style=[RED, BLUE], mask=[LEFT, ~LEFT], **options))
    assert values[:, :26, 0].mean() > 150 < values[:, 38:, 2].mean()
    assert paint(style=[PAINTING, RED], blend="1,0", **options).image == paint(**options).image
    assert np.isfinite(paint(style=Image.new("RGBA", (64, 48)), **options).loss)


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize(("height", "width", "most"), [(16, 16, np.inf), (5, 9, np.inf), (70, 53, 40**2)])
def test_tiles_see_a_padded_image_and_own_each_pixel_once(wraps, height, width, most):
    x = torch.rand(1, 1, height, width, generator=torch.Generator().manual_seed(0))
    tiles, owners = Tiling(4, 8, most, border=8, wraps=wraps).tiles(height, width), torch.zeros_like(x)
    whole = padded(x, 8, "wrap" if wraps else "symmetric")
    for tile in tiles:
        rows, columns = (slice(span.seen_start + 8, span.seen_end + 8) for span in (tile.rows, tile.columns))
        seen = tile.seen_in(x.requires_grad_())
        assert torch.equal(seen, whole[:, :, rows, columns]) and torch.equal(seen[tile.own()], x[tile.placed()])
        tile.add_gradient(gradient := torch.zeros_like(x), seen.detach())
        torch.testing.assert_close(gradient, torch.autograd.grad(seen, x, seen)[0])
        owners[tile.placed()] += 1
    assert (owners == 1).all() and (len(tiles) > 1) == (most < np.inf)


@pytest.mark.parametrize("wraps", [False, True])
def test_the_optimisers_guess_is_symmetric(wraps):
    u, v = torch.randn(2, 1, 3, 22, 13, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    _, guess = preconditioner.weigh(torch.zeros(()), u + v, wraps)
    assert (u * guess.times(v.clone())).sum() == pytest.approx((v * guess.times(u.clone())).sum())
    assert guess.norm(u) == pytest.approx((u * guess.times(u.clone())).sum())


@pytest.mark.parametrize(("content", "size"), [(None, "96x64"), (None, "75x61"), (PHOTO, 90)])
def test_a_seamless_picture_joins_as_its_own_rows_do(content, size):
    def joins(seamless):
        values = pixels(paint(content, size=size, scales=2, iterations=20, seamless=seamless, **SHALLOW))
        return [
            np.abs(x[0] - x[-1]).mean() / np.abs(np.diff(x, axis=0)).mean() for x in (values, values.swapaxes(0, 1))
        ]

    assert max(joins(True)) < 1.2 and min(joins(False)) > 1.4


def test_transparency_joins_too():
    alpha = pixels(paint(np.dstack([PHOTO, np.uint8(255) * LEFT]), seamless=True, iterations=1))[..., 3]
    assert np.abs(alpha[:, 0] - alpha[:, -1]).max() <= 1 and not alpha[:, 32:56].any()


@pytest.mark.parametrize("written", ["40x43", " 40 X 43", "40×43"])
def test_a_width_and_height_crop_the_photograph_with_its_mask(written):
    values = pixels(paint(size=written, mask=LEFT))
    assert values.shape == (43, 40, 3) and (values[:, 20:] == np.asarray(PHOTO)[:, 32:52]).all()
    assert (values[:, :20] != np.asarray(PHOTO)[:, 12:32]).any(2).mean() > 0.95


def test_a_crop_keeps_16_bits_the_orientation_and_the_print_size(tmp_path):
    deep = np.random.default_rng(0).integers(300, 65536, (43, 64, 3), np.uint16)
    paint(deep, size="64x21", mask=LEFT & False, output=tmp_path / "deep.png")
    assert np.array_equal(imagecodecs.imread(tmp_path / "deep.png"), deep[11:32])
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.rotate(90, expand=True).save(tmp_path / "phone.png", exif=exif, dpi=(100, 100))
    with Image.open(paint(tmp_path / "phone.png", size="128x32", mask=LEFT, output=tmp_path / "out.png").path) as out:
        assert out.size == (128, 32) and out.info["dpi"] == pytest.approx((200, 200), rel=1e-3)
    with pytest.raises(ValueError, match="has the proportions 43×64, but the picture is 64×43"):
        paint(size="32x32", mask=LEFT.T)


def test_a_cropped_picture_can_be_enlarged_and_a_folder_of_them_is_done(tmp_path):
    small = paint(size="32x32", iterations=1).image
    assert paint(size="64x64", init=small, iterations=1).image.size == (64, 64)
    make_folder(tmp_path / "in")
    for expected in (0, 3):
        ends = []
        options = {"size": "32x48", "iterations": 1, "on_photo": lambda _, end, ends=ends: ends.append(end)}
        dt.stylize_folder(tmp_path / "in", PAINTING, tmp_path / "out", **options)
        assert ends.count(None) == expected


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ("640x", "such as 640x480"),
        ("0x40", "each side of size"),
        ("99999x40", "16383"),
        ("64x8", "smallest side is 16"),
    ],
)
def test_a_bad_width_and_height_are_named(size, words):
    with pytest.raises(ValueError, match=words):
        paint(size=size)
