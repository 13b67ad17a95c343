"""The private convolution, against PyTorch's in float64."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from demitasse.backends.descriptions import IDENTITY, RELU, Convolution, Filters, Pooling, Window
from demitasse.backends.plan import freeze
from demitasse.ops.nets.convolution import convolve
from demitasse.style.features import vgg, weights


def randoms(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def describe(padding=(1, 1), relu=False, pooling=None, rounds_up=False):
    halving = pooling and Pooling(pooling, (2, 2), (2, 2), rounds_up=rounds_up)
    return Convolution(Window((3, 3), (1, 1), padding), activation=RELU if relu else IDENTITY, pooling=halving)


def problem(batch, inputs, outputs, height, width):
    x, weight, bias = randoms((batch, inputs, height, width), (outputs, inputs, 3, 3), outputs)
    return x, Filters(freeze(weight / (9 * inputs) ** 0.5), freeze(bias))


def error(got, expected):
    assert got.shape == expected.shape
    return ((got - expected).norm() / expected.norm().clamp(min=1e-300)).item()


def check(x, filters, convolution):
    """Rounding may decide a ReLU or a maximum either way where it is close, so those results get no gradient."""
    padding, relu = convolution.window.pad, convolution.activation == RELU
    pooling = convolution.pooling and convolution.pooling.method
    exact, x = x.double().requires_grad_(), x.detach().requires_grad_()
    sums = F.conv2d(exact, filters.weight.double(), filters.bias.double(), padding=padding)
    expected, margin = sums.relu() if relu else sums, sums.abs()
    if pooling:
        expected, margin = (F.max_pool2d if pooling == "MAX" else F.avg_pool2d)(expected, 2), -F.max_pool2d(-margin, 2)
        ranked = F.unfold(sums, 2, stride=2).view(*margin.shape[:2], 4, *margin.shape[2:]).topk(2, 2).values
        margin = margin.minimum(ranked[:, :, 0] - ranked[:, :, 1])
    first, second = (dy * (margin > 1e-4 * sums.abs().max()) for dy in randoms(expected.shape, expected.shape))
    y, twin = convolve(x, filters, convolution, twice=True)
    assert "Recorded" in y.grad_fn.name(), "the kernel did not run"
    assert error(y, expected) <= 1e-5
    assert torch.equal(convolve(x.detach(), filters, convolution), y)
    for outputs, gradients in ([y], [first]), ([twin], [second]), ([y, twin], [first, second]):
        (wanted,) = torch.autograd.grad(expected, exact, sum(gradients).double(), retain_graph=True)
        assert error(torch.autograd.grad(outputs, x, gradients, retain_graph=True)[0], wanted) <= 1e-5


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.integers(4, 50), st.integers(4, 50)),
    fused=st.builds(
        describe,
        st.tuples(*[st.integers(0, 2)] * 2),
        st.booleans(),
        st.sampled_from([None, "MAX", "AVE"]),
        st.just(False),
    ),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_any_shape_with_anything_fused(shape, fused, layout):
    x, filters = problem(*shape)
    check(x.contiguous(memory_format=layout), filters, fused)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1, 1),
        (2, 8, 8, 1, 90),
        (1, 3, 64, 131, 77),
        (1, 130, 201, 37, 41),
        (1, 2048, 70, 24, 36),
        (40, 16, 16, 7, 7),
    ],
)
def test_extreme_shapes(shape):
    check(*problem(*shape), describe(relu=True))


def test_each_layer_of_vgg16_on_its_real_input():
    tensors, x = weights.load("vgg16"), randoms((1, 3, 48, 54))[0]
    for _, key, _ in vgg.convolutions("vgg16"):
        filters = Filters(tensors[f"{key}.weight"], tensors[f"{key}.bias"])
        check(x, filters, describe(relu=True))
        x = convolve(x, filters, describe(relu=True))


def test_the_number_of_threads_changes_no_bit(threads):
    x, filters = problem(1, 300, 260, 23, 31)
    x.requires_grad_()
    results = []
    for count in (1, 2, 3, 7, 16):
        threads(count)
        y = convolve(x, filters, describe(relu=True, pooling="MAX"))
        results.append((y, *torch.autograd.grad(y, x, y)))
        torch.testing.assert_close(results[-1], results[0], rtol=0, atol=0)


@pytest.mark.parametrize("pooling", [None, "MAX", "AVE"])
def test_the_gradient_can_be_differentiated_again(pooling):
    x, filters = problem(2, 3, 5, 7, 9)
    results = []
    for dtype in torch.float32, torch.float64:  # The second runs on the reference.
        own = x.to(dtype).requires_grad_()
        y = convolve(
            own, Filters(filters.weight.to(dtype), filters.bias.to(dtype)), describe(relu=True, pooling=pooling)
        )
        (dx,) = torch.autograd.grad(y.square().sum(), own, create_graph=True)
        results.append(torch.autograd.grad(dx.square().sum(), own)[0])
    assert error(*results) <= 1e-5


@pytest.mark.parametrize("sides", [(7, 9), (6, 13), (1, 1)])
def test_pooling_can_round_up(sides):
    x, filters = problem(2, 3, 5, *sides)
    x.requires_grad_()
    y, expected = (
        convolve(x, filters, describe(pooling="MAX", rounds_up=True)),
        F.max_pool2d(F.conv2d(x, filters.weight, filters.bias, padding=1), 2, ceil_mode=True),
    )
    (wanted,) = torch.autograd.grad(expected, x, expected)
    assert error(y, expected) <= 1e-5
    for again in False, True:
        assert error(torch.autograd.grad(y, x, expected, retain_graph=True, create_graph=again)[0], wanted) <= 1e-5


def test_nan_is_not_lost_in_the_relu_or_the_pooling():
    x, filters = problem(1, 2, 2, 8, 8)
    x[0, 0, 3, 3] = torch.nan
    assert convolve(x, filters, describe(relu=True, pooling="MAX"))[0, :, 1:3, 1:3].isnan().all()


def test_an_input_that_does_not_fit_is_refused():
    _, filters = problem(1, 4, 4, 2, 9)
    for bad in torch.ones(1, 4, 9), torch.ones(1, 5, 9, 9):
        with pytest.raises((RuntimeError, ValueError)):
            convolve(bad, filters, describe(padding=(0, 0)))


def test_weights_are_packed_once_if_frozen_and_the_copies_die_with_them():
    x, filters = problem(1, 4, 4, 9, 9)
    y, copies = convolve(x, filters, describe()), vars(filters.weight)["packed_copies"]
    convolve(x, filters, describe())
    assert copies.cache_info()[:2] == (1, 1)
    changing = Filters(filters.weight.clone(), 0 * filters.bias)
    before = convolve(x, changing, describe())
    changing.weight.neg_()
    assert torch.equal(convolve(x, changing, describe()), -before) and y.any()
    alive = weakref.ref(copies)
    del filters, copies
    assert alive() is None
