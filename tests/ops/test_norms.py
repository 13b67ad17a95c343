"""The drop-in instance and group norms, against torch.nn's in float64."""

import inspect

import pytest
import torch
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads

import demitasse as dt
from tests.cases import LAYOUTS, arrange
from tests.oracle import BACKENDS, assert_close, fenced_outputs, placed
from tests.processes import torchscript

AFFINE, TRACKED = {"affine": True}, {"affine": True, "track_running_stats": True}
NORMS = [
    ("InstanceNorm1d", (5,), TRACKED, (3, 5, 37)),
    ("InstanceNorm1d", (5,), AFFINE, (5, 11)),
    ("InstanceNorm2d", (19,), {}, (2, 19, 7, 9)),
    ("InstanceNorm2d", (3,), TRACKED | {"momentum": 0.3, "eps": 0.01}, (2, 3, 131, 141)),
    ("InstanceNorm2d", (40,), AFFINE, (1, 40, 16, 16)),
    ("InstanceNorm3d", (2,), TRACKED, (2, 3, 4, 5)),
    ("GroupNorm", (4, 40), {}, (3, 40, 23, 29)),
    ("GroupNorm", (1, 3), {}, (2, 3, 101, 103)),
    ("GroupNorm", (6, 6), {"eps": 0.01}, (2, 6, 3, 4, 5)),
    ("GroupNorm", (3, 12), {}, (70, 12)),
    ("GroupNorm", (2, 6), {"affine": False}, (2, 6, 33)),
]


def noise(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def trained_once(module, x, dy):
    """The result, the input's gradient and the buffers; and the parameters' gradients."""
    y = module(x := x.detach().requires_grad_())
    dx, *sums = torch.autograd.grad(y, [x, *module.parameters()], dy.to(y))
    return [y.detach(), dx, *(each for each in module.buffers() if each.is_floating_point())], sums


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("name", "arguments", "options", "shape"), NORMS, ids=str)
def test_a_norm_is_pytorchs(name, arguments, options, shape, layout, backend):
    theirs, ours = (getattr(nn, name)(*arguments, **options) for nn in (torch.nn, dt.nn))
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = noise(parameter.shape, seed)
    ours.load_state_dict(theirs.state_dict())
    x, dy = noise(shape, 2) * 3 + 1, noise(shape, 3)
    expected, expected_sums = trained_once(theirs.double(), x.double(), dy)
    x = placed(arrange(x, layout), backend)
    with dt.use_backend(backend), fenced_outputs():
        got, sums = trained_once(ours.to(x.device), x, arrange(dy, layout))
    for own, wanted in zip(got + sums, expected + expected_sums, strict=True):
        assert_close(own, wanted)


@pytest.mark.parametrize("backend", BACKENDS[:-1])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("name", "arguments"), [("InstanceNorm2d", (6,)), ("GroupNorm", (2, 6))])
@pytest.mark.parametrize("side", [5, 101])
def test_a_constant_sample_has_pytorchs_small_gradient(name, arguments, side, layout, backend):
    theirs, ours = (getattr(nn, name)(*arguments, affine=True) for nn in (torch.nn, dt.nn))
    x, dy = noise((2, 6, side, side), 0), noise((2, 6, side, side), 1)
    x[0] = 0.7
    expected, expected_sums = trained_once(theirs.double(), x.double(), dy)
    x = placed(arrange(x, layout), backend)
    with dt.use_backend(backend):
        got, sums = trained_once(ours.to(x.device), x, dy)
    assert not got[0][0].any()
    for own, wanted in zip(got + sums, expected + expected_sums, strict=True):
        assert_close(own, wanted)


@pytest.mark.parametrize("name", ["GroupNorm", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"])
def test_a_norm_has_pytorchs_arguments(name):
    assert inspect.signature(getattr(dt.nn, name)) == inspect.signature(getattr(torch.nn, name))


def test_running_statistics_serve_in_evaluation():
    theirs, ours = (nn.InstanceNorm2d(3, track_running_stats=True) for nn in (torch.nn, dt.nn))
    for module in (theirs, ours):
        for seed in range(3):
            module(noise((2, 3, 5, 7), seed) * 2 + seed)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(*(module.eval()(noise((3, 4, 4), 5)) for module in (ours, theirs)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_input_takes_float32_weights(dtype):
    theirs, x, dy = (
        torch.nn.GroupNorm(2, 6).double(),
        noise((2, 6, 9, 9), 0).to(dtype),
        noise((2, 6, 9, 9), 1).to(dtype),
    )
    (got, sums), (expected, expected_sums) = (
        trained_once(dt.nn.GroupNorm(2, 6), x, dy),
        trained_once(theirs, x.double(), dy),
    )
    assert [each.dtype for each in got + sums] == [dtype, dtype, torch.float32, torch.float32]
    for own, wanted in zip(got + sums, expected + expected_sums, strict=True):
        assert_close(own, wanted)


@pytest.mark.parametrize("groups", [0, 2])
def test_the_weights_have_first_and_second_derivatives(groups):
    module = dt.nn.GroupNorm(groups, 4) if groups else dt.nn.InstanceNorm1d(4, affine=True)
    inputs = [noise(shape, seed).double().requires_grad_() for seed, shape in enumerate([(2, 4, 5), (4,), (4,)])]

    def call(x, weight, bias):
        return torch.func.functional_call(module, {"weight": weight, "bias": bias}, x)

    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("InstanceNorm2d", (3,), (3, 4)),
        ("InstanceNorm2d", (3,), (2, 3, 1, 1)),
        ("InstanceNorm1d", (3, 1e-5, 0.1, True), (2, 4, 5)),
        ("GroupNorm", (2, 4), (2, 6, 5)),
        ("GroupNorm", (2, 4), (2, 5, 5)),
    ],
)
def test_what_pytorch_refuses_is_refused_alike(name, arguments, shape):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        getattr(torch.nn, name)(*arguments)(torch.ones(shape))
    with pytest.raises(theirs.type):
        getattr(dt.nn, name)(*arguments)(torch.ones(shape))


def test_a_traced_graph_follows_train_and_eval():
    x = noise((3, 4, 5, 5), 0) * 3 + 5
    graphs = [torch.fx.symbolic_trace(torch.nn.Sequential(nn.InstanceNorm2d(4, **TRACKED))) for nn in (torch.nn, dt.nn)]
    for training in (False, True, False):
        torch.testing.assert_close(*(graph.train(training)(x) for graph in graphs))


def test_running_statistics_move_under_a_transform():
    x, results = noise((3, 4, 5, 5), 0), []
    for module in (nn.InstanceNorm2d(4, **TRACKED) for nn in (torch.nn, dt.nn)):
        results.append([torch.func.grad(lambda x, module=module: module(x).pow(3).sum())(x), module.state_dict()])
    torch.testing.assert_close(*results)


def test_a_subclass_of_tensor_gets_pytorchs_norms():
    x, results = noise((3, 4, 5, 5), 0), []
    for nn in (torch.nn, dt.nn):
        model = torch.nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True))
        call_for_per_sample_grads(model)(x).sin().sum().backward()
        results.append([parameter.grad_sample for parameter in model.parameters()])
    torch.testing.assert_close(*results)


def small_model():
    norms = torch.nn.GroupNorm(2, 4), torch.nn.InstanceNorm2d(4, **TRACKED), torch.nn.LocalResponseNorm(2)
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Conv2d(4, 4, 3), norm) for norm in norms)).double()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: m,
        pytest.param(lambda m: torch.jit.script(m), marks=torchscript),
        lambda m: torch.compile(m, fullgraph=True, backend="aot_eager"),
    ],
)
def test_an_accelerated_model_trains_as_before_with_its_optimiser(wrap):
    states = []
    for change in (lambda model: model, lambda model: wrap(dt.accelerate(model))):
        model = small_model()
        optimizer, called = torch.optim.SGD(model.parameters(), 0.1), change(model)
        for seed in range(3):
            called(noise((2, 4, 11, 12), seed).double()).sin().mean().backward()
            optimizer.step()
        states.append(model.state_dict())
    assert [type(layers[1]) for layers in model] == [dt.nn.GroupNorm, dt.nn.InstanceNorm2d, dt.nn.LocalResponseNorm]
    torch.testing.assert_close(*states)


def test_accelerate_says_why_it_swapped_nothing():
    class Own(torch.nn.GroupNorm):
        pass

    for model, words in (torch.nn.ReLU(), "has no"), (Own(1, 1), "such as Own"), (dt.nn.GroupNorm(1, 1), "already"):
        with pytest.warns(UserWarning, match=words):
            assert dt.accelerate(model) is model
