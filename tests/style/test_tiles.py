"""Tiles against the whole picture, and the memory that decides between them."""

import pytest
import torch

import demitasse as dt
from demitasse._support import memory
from demitasse.options import StyleOptions
from demitasse.style import colours, stylizer
from demitasse.style.features import encoder, weights
from demitasse.style.losses import hypercolumns
from demitasse.style.losses.gram import style_grams
from demitasse.style.losses.objective import Objective, tiling_of, total_cost
from demitasse.style.losses.term import Region, Targets
from demitasse.style.tiling import memory_plan
from demitasse.style.tiling.tiled_encoder import TiledEncoder
from tests.caffe_files import text, write_vgg16
from tests.pictures import CPU, example, paint, tensor

HEIGHT, WIDTH = 219, 235


def region_of(tiled, painting, mask, method):
    vectors = hypercolumns.sample(tiled, painting, None, 300) if method == "neighbors" else None
    return Region(style_grams(tiled, painting, None), mask, 1, colours.sample(painting), vectors)


def whole_and_tiled(options, masks, most_pixels):
    own = encoder.load(options, CPU)
    content, style = (tensor(example(name, (WIDTH, HEIGHT))) for name in ("coffee.png", "starry_night.jpg"))
    x = content.flip(3) * 0.9 + torch.rand(content.shape, generator=torch.Generator().manual_seed(0)) * 0.1
    for most in (torch.inf, most_pixels):
        tiled = TiledEncoder(own, tiling_of(own, options)._replace(most_pixels=most))
        paintings, unwrapped = zip((style, content.flip(2)), masks, strict=False), tiled.for_painting(HEIGHT * WIDTH)
        own_regions = [region_of(unwrapped, picture, mask, options.method) for picture, mask in paintings]
        objective = Objective.of(tiled, Targets(HEIGHT, WIDTH, content, own_regions, masks[0]), options)
        assert (len(objective.tiles) >= 4) == (most < torch.inf)
        loss, gradient = objective.with_gradient(x)
        assert objective(x).item() == pytest.approx(loss.item(), rel=1e-6)
        yield loss.item(), gradient


def check(options, masks, most_pixels):
    """Rounding turns a few ReLUs and maxima the other way, so the largest errors are not those of rounding alone."""
    (loss, gradient), (tiled_loss, tiled_gradient) = whole_and_tiled(options, masks, most_pixels)
    errors = (tiled_gradient - gradient).abs() / gradient.abs().mean()
    assert tiled_loss == pytest.approx(loss, rel=1e-5)
    assert errors.median() < 1e-4 and errors.mean() < 2e-3


def regions():
    left = (torch.linspace(3, -2, WIDTH).clamp(0, 1) * (torch.arange(HEIGHT)[:, None] > 30))[None, None]
    return [left, (1 - left) * (torch.arange(WIDTH) > 200)]


@pytest.mark.parametrize("masks", [[None], regions()], ids=["plain", "masked"])
def test_tiles_give_the_whole_pictures_loss_and_gradient(masks):
    check(StyleOptions(), masks, 190**2)


@pytest.mark.parametrize(
    "options",
    [{"padding": "zero", "style_weight": 5}, {"seamless": True}, {"method": "neighbors"}],
    ids=["unpadded", "seamless", "neighbors"],
)
def test_tiles_with_each_term_and_border(options):
    check(StyleOptions(content_layers="relu2_2", style_layers="relu1_1,relu2_1,relu4_1", **options), regions(), 160**2)


def test_tiles_with_other_layers_and_average_pooling():
    check(
        StyleOptions(content_layers="relu1_2,relu3_2:2", style_layers="relu2_2,relu3_3", pooling="average"),
        [None],
        120**2,
    )


def test_tiles_of_a_caffe_backbone_with_strides_and_without_padding(tmp_path):
    random = 'num_output: 8 weight_filler { type: "msra" }'
    prototxt = text(
        f"Convolution x > a | convolution_param {{ kernel_size: 7 stride: 2 pad: 3 {random} }}",
        "Pooling a > b | pooling_param { kernel_size: 3 stride: 2 }",
        "LRN b > c | lrn_param { norm_region: WITHIN_CHANNEL alpha: 0.0001 }",
        f"Convolution c > d | convolution_param {{ kernel_size: 3 dilation: 2 {random} }}",
        "MVN d > e",
        shapes=[(1, 3, 64, 64)],
    )
    (path := tmp_path / "net.prototxt").write_bytes(prototxt)
    dt.load(prototxt).save(tmp_path / "net.caffemodel")
    check(StyleOptions(backbone=path, content_layers="c", style_layers="a,d"), regions(), 140**2)
    check(StyleOptions(backbone=path, content_layers="c", style_layers="a,d", method="neighbors"), [None], 140**2)
    options = StyleOptions(backbone=path, content_layers="e", style_layers="a")
    assert total_cost(encoder.load(options, CPU), options).margin == torch.inf


@pytest.mark.parametrize("said", [False, True])
def test_vgg16_as_a_caffe_model_gives_the_default_backbones_loss(said, tmp_path):
    """Its preprocessing is an option, or is in the prototxt."""
    tensors, settings = weights.load("vgg16"), ""
    if said:
        tensors["features.0.weight"] = (
            tensors["features.0.weight"] / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
        ).flip(1)
        settings = (
            f"transform_param {{ scale: {1 / 255} mean_value: {[255 * mean for mean in (0.406, 0.456, 0.485)]} }}"
        )
    options = {"backbone": write_vgg16(tmp_path, tensors, settings), "preprocess": None if said else "torchvision"}
    pictures = example("coffee.png", (64, 48)), example("starry_night.jpg", (64, 32))  # Caffe's pooling rounds up.
    for pooling in ("max", "average"):
        ours, default = (
            paint(*pictures, iterations=3, pooling=pooling, precision="float32", **own).loss for own in (options, {})
        )
        assert ours == pytest.approx(default, rel=1e-3)


def test_vgg16s_receptive_fields_are_the_published_ones():
    """A position of relu1_1 to relu5_1 sees 3, 10, 24, 60 and 132 px, and one of relu4_2 sees 76."""
    fields = encoder.load(StyleOptions(), CPU).fields
    seen = {layer: field.stride + 2 * field.radius for layer, field in fields.items()}
    assert seen == {"relu1_1": 3, "relu2_1": 10, "relu3_1": 24, "relu4_1": 60, "relu4_2": 76, "relu5_1": 132}


def test_a_run_in_tiles_goes_the_way_of_one_without(monkeypatch):
    options = {"content_layers": "relu2_2", "style_layers": "relu1_1,relu2_1", "iterations": 3}
    whole = paint(**options)
    monkeypatch.setattr(stylizer, "plan_memory", lambda *_: memory_plan.MemoryPlan(2, 1500))
    assert paint(**options).loss == pytest.approx(whole.loss, rel=1e-3)


def test_less_memory_means_a_shorter_history_and_then_smaller_tiles():
    options = StyleOptions()
    cost, pixels = total_cost(encoder.load(options, CPU), options), 4032 * 3024
    plans = [memory_plan.plan_memory(gigabytes * 1e9, pixels, 0, cost, options, CPU) for gigabytes in (30, 8, 3.4)]
    assert plans[0].tile_pixels >= pixels > plans[1].tile_pixels > plans[2].tile_pixels > 500**2
    assert plans[0].history == plans[1].history > plans[2].history


def test_the_default_size_fits_into_little_more_than_the_libraries():
    own = stylizer.Stylizer(encoder.load(StyleOptions(), CPU), StyleOptions(), torch.float32)
    available = 1.05e9 + 300e6 * (torch.version.cuda is not None)
    assert own.memory_plan(own.encoder, available, (512, 341), 512 * 406).tile_pixels > 300**2


def test_a_phones_photograph_fits_into_3_gb_with_the_cpu_build():
    options, pixels = StyleOptions(), 4032 * 3024
    available, cost = 3e9 + 300e6 * (torch.version.cuda is not None), total_cost(encoder.load(options, CPU), options)
    assert memory_plan.plan_memory(available, pixels, pixels, cost, options, CPU).tile_pixels > 700**2


@pytest.mark.parametrize("version", [1, 2])
def test_a_containers_limit_counts_and_its_file_cache_is_free(version, tmp_path, monkeypatch):
    names = ("memory.max", "memory.current") if version == 2 else ("memory.limit_in_bytes", "memory.usage_in_bytes")
    (tmp_path / "cgroup").write_text("0::/pod/app\n" if version == 2 else "5:cpu:/\n4:memory:/pod/app\n")
    for group, limit in ("pod", "5000"), ("pod/app", "max" if version == 2 else str(2**62)):
        (folder := tmp_path / ("" if version == 2 else "memory") / group).mkdir(parents=True)
        (folder / "memory.stat").write_text(
            "anon 7\n{0}inactive_file 300\n{0}active_file 50\n".format("total_" * (version == 1))
        )
        for name, content in zip(names, (limit, "1000"), strict=True):
            (folder / name).write_text(content + "\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes() == 4350
