"""`VGGFeatures` and `StyleLoss`."""

import copy
import pickle
from unittest import mock

import pytest
import torch

import demitasse as dt
from demitasse.ops.operation import Operation
from demitasse.style.features import weights
from tests.pictures import LEFT, PAINTING, PHOTO, SHALLOW, paint, tensor
from tests.style import formulas

LAYERS = "relu3_3", "relu1_2", "relu2_1"


@pytest.fixture(scope="module")
def vgg():
    return dt.VGGFeatures(LAYERS)


@pytest.fixture(scope="module")
def loss():
    return dt.StyleLoss(PAINTING, **SHALLOW)


def batch(seed=0, shape=(3, 3, 27, 38), dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).to(dtype).requires_grad_()


def energy(features):
    return sum(
        features[layer].to(torch.promote_types(features[layer].dtype, torch.float32)).square().mean()
        for layer in LAYERS
    )


def with_gradient(function, x):
    return (y := function(x)).detach(), torch.autograd.grad(y, x)[0]


def error(value, expected):
    return ((value - expected).norm() / expected.norm()).item()


def without_references():
    return mock.patch.object(Operation, "by_reference", side_effect=AssertionError("a reference ran"))


def test_features_and_their_gradient_are_vggs_and_come_from_the_fused_convolutions(vgg):
    x, exact = batch(), batch(dtype=torch.float64)
    expected = formulas.features(weights.load("vgg16"), exact)
    with mock.patch("torch.nn.functional.conv2d", side_effect=AssertionError("not fused")):
        found = vgg(x)
        (gradient,) = torch.autograd.grad(energy(found), x)
    assert tuple(found) == LAYERS and max(error(found[layer], expected[layer]) for layer in LAYERS) < 1e-5
    assert error(gradient, torch.autograd.grad(energy(expected), exact)[0]) < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {},
        formulas.OF_0_2,
        {"method": "neighbors", "mask": LEFT},
        {"colors": "match", "style_weight": 5, "protect": LEFT},
        {"seamless": True, "style_scale": 0.8},
    ],
)
def test_the_loss_is_the_one_that_stylize_reports(options):
    result = paint(**options)
    found = dt.StyleLoss(PAINTING, **options)(tensor(result.image), tensor(PHOTO))
    assert found.item() == pytest.approx(result.loss, rel=1e-5)


def test_without_content_it_is_a_textures_loss_and_size_is_the_paintings():
    result = paint(None, style_scale=0.5)
    assert dt.StyleLoss(tensor(PAINTING), size=32)(tensor(result.image)).item() == pytest.approx(result.loss, rel=1e-2)
    assert dt.StyleLoss(PAINTING, size=32)(tensor(result.image)).item() == pytest.approx(result.loss, rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"method": "neighbors", "style_weight": 5}, {"colors": "match"}])
def test_a_batchs_loss_is_the_mean_of_its_images(options):
    loss, x = dt.StyleLoss(PAINTING, **SHALLOW, **options), batch()
    content = batch(1) * torch.tensor([1, 0.5, 0.1]).view(3, 1, 1, 1)
    with without_references():
        together = with_gradient(lambda x: loss(x, content), x)
    apart = with_gradient(lambda x: sum(map(loss, x.split(1), content.split(1))) / 3, x)
    assert error(together[0], apart[0]) < 1e-5 and error(together[1], apart[1]) < 1e-3
    assert loss(x, content[:1]).item() == pytest.approx(loss(x, content[[0, 0, 0]]).item(), rel=1e-6)


@pytest.mark.parametrize("method", ["wasserstein", "neighbors"])
def test_the_gradient_is_the_losss_slope(method):
    loss = dt.StyleLoss(PAINTING, method=method, style_weight=10, **SHALLOW)
    x, content, direction = (batch(seed, (2, 3, 17, 20), torch.float64) for seed in range(3))
    # A short step meets the noise of small eigenvalues, and a long one the kinks of ReLUs.
    slope = (loss(x + 1e-5 * direction, content) - loss(x - 1e-5 * direction, content)) / 2e-5
    assert (with_gradient(lambda x: loss(x, content), x)[1] * direction).sum().item() == pytest.approx(
        slope.item(), 1e-4
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_features_have_its_type_and_the_loss_is_float32(dtype, vgg, loss):
    x = batch()
    with torch.autocast("cpu", dtype):
        features, (value, gradient) = vgg(x), with_gradient(lambda x: loss(x.to(dtype), batch(1)), x)
    assert {y.dtype for y in features.values()} == {dtype} and error(energy(features), energy(vgg(x))) < 0.02
    expected = with_gradient(lambda x: loss(x, batch(1)), x)
    assert value.dtype == torch.float32 and error(value, expected[0]) < 0.02 and error(gradient, expected[1]) < 0.3


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_both_compile_into_one_graph(backend, dtype, vgg, loss):
    """In float32 the kernels run; float64 stands in for a GPU, where the layers are traced."""
    vgg, loss = copy.deepcopy(vgg), copy.deepcopy(loss)  # Whose first call is then a compiled one.

    def both(x):
        return energy(vgg(x)) + 3 * loss(x, x.flip(3))

    torch.compiler.reset()
    compiled = torch.compile(both, fullgraph=True, backend=backend)
    for shape in (2, 3, 20, 24), (3, 3, 17, 24):
        x = batch(shape=shape, dtype=dtype)
        with torch.profiler.profile() as profile:
            found = with_gradient(compiled, x)
        assert max(map(error, found, with_gradient(both, x))) < 1e-4
        assert any("convolution" in event.name for event in profile.events()) == (dtype == torch.float64)
    with torch.inference_mode():
        assert error(compiled(x.detach()), found[0]) < 1e-5


def test_one_compilation_serves_all_sizes(vgg):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: energy(vgg(x)), fullgraph=True, backend="aot_eager", dynamic=True)
    compiled(batch())
    with torch.compiler.set_stance("fail_on_recompile"):
        x = batch(shape=(3, 3, 41, 22))
        assert error(compiled(x), energy(vgg(x))) < 1e-5


def test_vmap_gives_each_images_gradient(loss):
    x, content = batch(), batch(1)
    expected = with_gradient(lambda x: loss(x, content[:1]), x)[1]
    each = torch.func.vmap(torch.func.grad(lambda x: loss(x[None], content[:1])))(x.detach())
    assert error(each / 3, expected) < 1e-2


def test_options_come_from_files_and_tensors_and_those_of_a_run_do_nothing(tmp_path):
    (tmp_path / "look.toml").write_text("size = 90")
    mask, x = torch.tensor(LEFT)[None].bfloat16().requires_grad_(), tensor(PHOTO)
    found = dt.StyleLoss(PAINTING, config=tmp_path / "look.toml", mask=mask, max_memory="2MB", init=PAINTING, **SHALLOW)
    assert found(x) == dt.StyleLoss(PAINTING, size=90, mask=LEFT, **SHALLOW)(x)


def test_the_weights_are_no_part_of_a_model(vgg, loss):
    model = torch.nn.ModuleList([vgg, loss]).train().requires_grad_().half()
    assert not list(model.parameters()) and not model.state_dict() and vgg(batch())["relu1_2"].dtype == torch.float32
    assert pickle.loads(pickle.dumps(loss))(batch()) == loss(batch())


def test_it_trains_after_a_first_call_in_inference_mode():
    loss = dt.StyleLoss(PAINTING, **SHALLOW)
    with torch.inference_mode():
        expected = loss(batch().detach(), batch(1)).item()
    value, gradient = with_gradient(lambda x: loss(x, batch(1)), batch())
    assert value.item() == pytest.approx(expected, rel=1e-5) and gradient.any()


def test_values_past_the_range_have_a_loss_and_a_nan_gives_a_nan(loss):
    assert loss(batch()) < loss(batch() * 5 - 2) < torch.inf and loss(batch() * torch.nan).isnan()


@pytest.mark.parametrize(
    ("x", "content", "words"),
    [
        (torch.zeros(3, 32, 32), None, r"\(N, 3, H, W\), got the shape \(3, 32, 32\)"),
        (torch.zeros(1, 1, 32, 32), None, "RGB"),
        (torch.zeros(1, 3, 32, 32, dtype=torch.uint8), None, "floats from 0 to 1, got torch.uint8"),
        (torch.zeros(1, 3, 1, 32), None, "needs 2 px a side"),
        (torch.zeros(2, 3, 32, 32), torch.zeros(2, 3, 32, 16), "content must have the shape of x"),
    ],
)
def test_a_bad_batch_is_named(x, content, words, loss):
    with pytest.raises((TypeError, ValueError), match=words):
        loss(x, content)


def test_an_unknown_layer_is_named_with_the_known():
    with pytest.raises(ValueError, match="no layer 'conv1': its layers are relu1_1"):
        dt.VGGFeatures("conv1")
    with pytest.raises(TypeError, match=r"layers must be names, such as relu2_2, got \[3\]"):
        dt.VGGFeatures([3])


def test_the_loss_takes_int16_only_by_request():
    x, plain = batch(), dt.StyleLoss(PAINTING, size=64)
    with torch.autocast("cpu"):
        assert plain(x) == torch.autocast("cpu", enabled=False)(plain)(x)
    assert 0 < error(dt.StyleLoss(PAINTING, size=64, precision="int16")(x), plain(x)) < 0.01
