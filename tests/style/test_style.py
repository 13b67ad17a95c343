"""Style transfer with the real VGG-16."""

import inspect
import pydoc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import demitasse as dt
from demitasse.backends.numba import host
from demitasse.ops.operation import Operation
from demitasse.style import device
from demitasse.style.features import weights
from demitasse.style.io import settings
from demitasse.style.optim.lbfgs import State, minimise
from tests.pictures import LEFT, PAINTING, PHOTO, example, paint
from tests.style import formulas


@pytest.fixture(scope="module")
def vgg():
    return weights.load("vgg16")


def plain_loss(vgg, image, **weights):
    return formulas.default_loss(vgg, image, PHOTO, PAINTING, **weights)


def test_the_loss_falls_and_is_the_one_reported(vgg):
    steps = []
    result = paint(iterations=40, palette_weight=0, on_step=steps.append)
    assert result.loss == pytest.approx(plain_loss(vgg, result.image), rel=1e-4)
    assert result.loss < 0.25 * plain_loss(vgg, PHOTO)
    assert [step.iteration for step in steps] == list(range(1, 41))
    assert [step.loss for step in steps] == sorted((step.loss for step in steps), reverse=True)
    assert steps[-1].progress == 1 and steps[-1].image == result.image and steps[0].image == PHOTO


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int16"])
def test_weights_scale_their_terms_at_any_precision(precision, vgg, monkeypatch):
    monkeypatch.setattr(device, "EMULATED_ON_CPU", ())  # Or most processors would take float32.
    terms = {"content_weight": 3, "style_weight": 7, "tv_weight": 50, "detail_weight": 9}
    result = paint(precision=precision, palette_weight=0, **terms)
    assert result.loss == pytest.approx(plain_loss(vgg, result.image, **terms), rel=1e-4)
    assert result.loss < plain_loss(vgg, PHOTO, **terms)


@pytest.mark.parametrize("terms", [{}, {"content_weight": 3, "style_weight": 7, "tv_weight": 50}])
def test_five_options_give_the_objective_of_0_2(terms, vgg):
    steps = []
    result = paint(on_step=steps.append, **formulas.OF_0_2, **terms)
    assert result.loss == pytest.approx(formulas.loss_of_0_2(vgg, result.image, PHOTO, PAINTING, **terms), rel=1e-4)
    assert steps[0].image == PHOTO


def test_a_default_run_stops_by_itself_after_working_coarse_to_fine():
    steps = []
    result = paint(size=48, iterations=None, scales=2, on_step=steps.append)
    assert list(dict.fromkeys(step.size for step in steps)) == [(24, 16), (48, 32)]
    assert steps[0].image.size == result.image.size == (48, 32)
    assert 1.28 * steps[-1].loss >= steps[-11].loss and 1.28 * steps[-2].loss < steps[-12].loss


def test_a_step_reads_from_the_device_once():
    class Reads(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, arguments=(), keywords=None):
            self.count += function.__name__ in ("item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__")
            return function(*arguments, **keywords or {})

    counts = []
    with Reads() as reads:
        paint(iterations=8, on_step=lambda _: counts.append(reads.count))
    assert np.diff(counts).tolist() == [1] * 7


def test_every_operation_of_a_step_runs_on_its_kernels():
    with mock.patch.object(Operation, "by_reference", side_effect=AssertionError("a reference ran")):
        assert paint(mask=LEFT, scales=2).loss < paint(mask=LEFT, iterations=1).loss


def test_the_default_device_and_type_change_nothing():
    options = {"mask": LEFT, "protect": ~LEFT, "colors": "match", "method": "neighbors", "seamless": True, "scales": 2}
    expected = paint(**options).image
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            assert paint(**options).image == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_reference_formulas_paint_the_same_picture():
    with dt.use_backend("reference"):
        by_reference = paint()
    assert by_reference.loss == pytest.approx(paint(precision="float32").loss, rel=1e-3)


@pytest.mark.parametrize(("is_quicker", "chosen"), [(True, "int16"), (False, "float32")])
def test_the_processor_chooses_the_precision_and_the_picture_records_it(is_quicker, chosen, monkeypatch, tmp_path):
    pictures = {precision: paint(precision=precision).image for precision in ("float32", "int16")}
    monkeypatch.setattr(host, "has_quicker_int16", lambda: is_quicker)
    result = paint(output=tmp_path / "out.png")
    assert result.image == pictures[chosen] and pictures["int16"] != pictures["float32"]
    assert settings.require(result.path).options["precision"] == chosen
    monkeypatch.setattr(host, "has_quicker_int16", lambda: not is_quicker)
    assert paint(like=result.path).image == result.image


def test_a_seed_gives_one_picture():
    with torch.inference_mode(), torch.autocast("cpu"):
        first = paint()
    assert first.image == paint().image != paint(seed=1).image


@pytest.mark.parametrize(
    ("content", "style"),
    [
        (Image.new("RGB", (64, 48)), PAINTING),
        (PHOTO, Image.new("L", (50, 50), 128)),
        (Image.new("RGB", (64, 48)), Image.new("RGB", (64, 48))),
        (PHOTO, Image.new("RGBA", (64, 48))),
        (PHOTO.resize((20, 20)), PAINTING.resize((1, 1))),
    ],
)
@pytest.mark.parametrize("method", ["wasserstein", "neighbors", "gram"])
def test_degenerate_pictures_give_a_finite_loss(content, style, method):
    steps = []
    result = paint(content, style, iterations=12, method=method, on_step=steps.append)
    assert np.isfinite(result.loss) and steps[-1].loss < steps[0].loss


def test_no_weights_leave_the_photograph_as_it_is():
    result = paint(content_weight=0, style_weight=0, tv_weight=0, detail_weight=0, iterations=None)
    assert result.image == PHOTO and result.loss == 0


def test_hidden_colours_are_no_style_and_the_contents_alpha_is_kept():
    content, styles = PHOTO.copy(), [np.array(PAINTING.convert("RGBA")) for _ in range(2)]
    content.putalpha(Image.linear_gradient("L").resize(PHOTO.size))
    styles[0][:, 32:], styles[1][:, 32:] = (255, 0, 0, 0), (0, 255, 0, 0)
    first, second = (paint(content, style).image for style in styles)
    assert first == second and first.getchannel("A") == content.getchannel("A")


def test_a_margin_of_transparency_does_not_dilute_the_style():
    """Past what the backbone sees of it, 66 px, a wider margin changes nothing."""
    losses = []
    for margin in (80, 160):
        framed = Image.new("RGBA", (128 + 2 * margin, 128 + 2 * margin))
        framed.paste(example("starry_night.jpg", (128, 128)), (margin, margin))
        losses.append(paint(style=framed, style_scale=framed.width / 64, iterations=1, palette_weight=0).loss)
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_the_optimiser_finds_a_minimum_on_the_bounds_and_resumes_from_a_saved_state(tmp_path):
    generator = torch.Generator().manual_seed(0)
    target, stiffness = torch.randn(1, 3, 9, 8, generator=generator), torch.rand(1, 3, 9, 8, generator=generator) + 0.1

    def evaluate(x):
        return (stiffness * ((x - target).square() - (target.clamp(0, 1) - target).square())).sum(), 2 * stiffness * (
            x - target
        )

    def run(state, evaluations):
        return next(state for state in minimise(evaluate, state) if len(state.losses) == evaluations)

    state = run(State.at(torch.full_like(target, 0.5), history=5), 12)
    torch.save(vars(state), tmp_path / "state")
    resumed = run(State(**torch.load(tmp_path / "state")), 150)
    assert torch.equal(run(state, 150).x, resumed.x)
    torch.testing.assert_close(resumed.x, target.clamp(0, 1), atol=5e-3, rtol=0)


def test_local_files_give_the_default_backbones_loss(vgg, tmp_path):
    """Caffe's convention is the same network with the normalisation folded in, but for its slightly other mean."""
    safetensors.torch.save_file(vgg, tmp_path / "vgg.safetensors")
    stdev = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    torch.save(vgg | {"features.0.weight": (vgg["features.0.weight"] / stdev / 255).flip(1)}, tmp_path / "vgg.pth")
    expected = paint(iterations=1).loss
    assert paint(iterations=1, backbone=tmp_path / "vgg.safetensors", preprocess="torchvision").loss == expected
    assert paint(iterations=1, backbone=tmp_path / "vgg.pth", preprocess="caffe").loss == pytest.approx(
        expected, rel=0.02
    )
    with pytest.raises(ValueError, match=r"vgg\.pth' needs preprocess"):
        paint(backbone=tmp_path / "vgg.pth")


def test_vgg19_runs_its_extra_layers(vgg, tmp_path):
    """Extra convolutions that copy their input make a VGG-19 with VGG-16's features."""
    places = {0: 0, 2: 2, 5: 5, 7: 7, 10: 10, 12: 12, 14: 14, 19: 17, 21: 19, 23: 21, 28: 24}
    deeper = {
        f"features.{new}.{kind}": vgg[f"features.{old}.{kind}"]
        for new, old in places.items()
        for kind in ("weight", "bias")
    }
    for n, width in ((16, 256), (25, 512)):
        deeper[f"features.{n}.weight"] = torch.nn.init.dirac_(torch.empty(width, width, 3, 3))
        deeper[f"features.{n}.bias"] = torch.zeros(width)
    torch.save(deeper, tmp_path / "vgg19.pth")
    result = paint(iterations=1, palette_weight=0, backbone=tmp_path / "vgg19.pth", preprocess="torchvision")
    assert result.loss == pytest.approx(plain_loss(vgg, PHOTO), rel=1e-4)


def test_a_bad_backbone_file_is_named_and_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"features.0.weight": Payload()}, tmp_path / "code.pth")
    torch.save({"conv.weight": torch.ones(1)}, tmp_path / "other.pth")
    for name, words in (("code.pth", "is damaged, or is not"), ("other.pth", "is not a VGG"), ("no.pth", "is neither")):
        with pytest.raises((ValueError, OSError), match=f"{name}' {words}"):
            paint(backbone=tmp_path / name, preprocess="caffe")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("photo", "painting"), [((4000, 20), (64, 51)), ((900, 20), (100, 4)), ((64, 43), (13, 999))])
def test_a_strip_is_told_a_size_that_works(photo, painting):
    pictures, options = (PHOTO.resize(photo), PAINTING.resize(painting)), {"iterations": 1, "style_scale": 0.3}
    options |= {"content_layers": "relu2_1", "style_layers": "relu2_1"}
    with pytest.raises(ValueError, match=r"smallest side is 2 px: use a size of (\d+)") as error:
        paint(*pictures, **options)
    assert min(paint(*pictures, size=int(str(error.value).split()[-3]), **options).image.size) >= 2


def test_the_default_layers_need_16_px():
    strip = PHOTO.resize((2000, 40))
    with pytest.raises(ValueError, match=r"512×10 .* smallest side is 16 px: use a size of (\d+)") as error:
        paint(strip, size=512)
    size = int(str(error.value).split()[-3])
    assert min(paint(strip, size=size, style_scale=0.1, iterations=2).image.size) >= 16


def test_a_strip_that_no_size_suits_is_told_so():
    with pytest.raises(ValueError, match="crop it"):
        paint(PHOTO.resize((4000, 2)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 0}, "size .* 0"),
        ({"size": 10**6}, "size .* 16383, got 1000000"),
        ({"iterations": 2.5}, "iterations .* 2.5"),
        ({"scales": 5}, "scales must be at most 2"),
        ({"style_weight": -1}, "style_weight .* -1"),
        ({"tv_weight": float("nan")}, "tv_weight .* nan"),
        ({"style_scale": 0}, "style_scale .* 0"),
        ({"precision": "half"}, "precision .* 'half'"),
        ({"device": "cuda:99"}, "device 'cuda:99'"),
        ({"max_memory": "lots"}, "max_memory .* 'lots'"),
        ({"size": 6000, "max_memory": "2GB"}, "size 6000 needs about .* max_memory is 2GB: choose a smaller size"),
        ({"max_memory": "500MB"}, "max_memory is 500MB: raise it"),
        ({"max_memory": "4"}, "max_memory needs a unit, such as 4GB"),
        ({"on_step": 3}, "on_step .* 3"),
    ],
)
def test_a_bad_option_is_named_with_its_value(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        paint(**options)


def test_options_show_in_the_signature_and_come_by_position():
    assert list(inspect.signature(dt.stylize).parameters)[:4] == ["content", "style", "size", "iterations"]
    assert dt.stylize(PHOTO, PAINTING, 32, 1).image.size == (32, 22)


def test_help_explains_each_option():
    shown = pydoc.render_doc(dt.stylize)
    assert all(f"{name}: " in shown for name in list(inspect.signature(dt.stylize).parameters)[2:])
    assert "tv_weight: How much to smooth." in shown


def test_a_result_does_not_replace_its_input(tmp_path):
    PHOTO.save(path := tmp_path / "photo.png")
    with Image.open(path) as image, pytest.raises(ValueError, match="is one of the inputs"):
        paint(image, iterations=1).save(path)
