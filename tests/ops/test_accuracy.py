"""Inputs on which a plain implementation goes wrong."""

import math

import pytest
import torch

import demitasse as dt
from tests.cases import DTYPES, LAYOUTS, arrange, case
from tests.oracle import BACKENDS, ON_GPU, assert_close, assert_matches_reference, forward, forward_and_backward

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_lrn_keeps_small_values_after_a_large_one(backend):
    x = torch.tensor([[1e5, 10, 0, 0, 0, 0], [1e5, 10, 1, 2, 3, 4]])
    sums = torch.stack([x.double()[:, max(c - 2, 0) : c + 3].square().sum(1) for c in range(6)], 1)
    torch.testing.assert_close(forward(dt.lrn, x, backend).double(), x * (1 + sums / 5) ** -0.75, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_lrn_of_16_bit_values_near_300_does_not_overflow(dtype, backend):
    y, _ = assert_matches_reference(dt.lrn, (noise(2, 8, 5, 5) + 300).to(dtype), backend)
    assert (y > 0).all()


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("beta", [0.75, 0.6, 1, 0.5, 0, -0.3, 1.9])
def test_lrn_is_accurate_value_by_value_at_every_magnitude(beta, dtype, backend):
    x = torch.logspace(-12, 9, 4001, dtype=dtype)[None]
    y = forward(case("lrn", size=1, beta=beta, k=1e-15), x, backend)
    expected = x.double() * (1e-15 + x.double() ** 2) ** -beta
    torch.testing.assert_close(y.double(), expected, rtol=1e-5 if dtype == torch.float32 else 1e-13, atol=0)


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_log_is_accurate_value_by_value_at_every_magnitude(dtype, backend):
    info = torch.finfo(dtype)
    reach = math.log2(info.tiny * info.eps), math.log2(info.max) - 0.01
    x = torch.cat([2 ** torch.linspace(*reach, 5000, dtype=torch.float64), torch.linspace(0.5, 2, 3001)]).to(dtype)
    y = forward(case("data_normalize", steps="log"), x, backend)
    torch.testing.assert_close(y.double(), x.double().log(), rtol=4 * info.eps, atol=0)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_mvn_is_accurate_when_the_mean_dwarfs_the_spread(layout, backend):
    assert forward(dt.mvn, torch.tensor([[[10000.0, 10001.0]]]), backend).tolist() == [[[-1, 1]]]
    assert_matches_reference(dt.mvn, arrange(noise(2, 3, 150, 151) * 0.01 + 1e4, layout), backend)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_mvn_is_accurate_when_the_first_value_is_an_outlier(layout, backend):
    x = noise(1, 3, 500, 500)
    x[:, :, 0, 0] = 1e4
    expected = x.double() - x.double().mean((2, 3), keepdim=True)
    y = forward(case("mvn", normalize_variance=False), arrange(x, layout), backend)
    assert_close(y[:, :, 1:], expected[:, :, 1:])


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("shape", [(1, 2, 5, 7), (1, 3, 201, 203)])
def test_a_constant_plane(shape, layout, backend):
    x = arrange(torch.full(shape, 0.1), layout)
    y, dy, dx = forward_and_backward(dt.mvn, x, backend)
    assert not y.any()
    assert_close(dx, (dy.double() - dy.double().mean((2, 3), keepdim=True)) / 1e-9)
    y, dy, dx = forward_and_backward(lambda x: dt.data_normalize(x, "stdev"), x, backend)
    assert torch.equal(y, x) and torch.equal(dx, dy)
    y, _, dx = forward_and_backward(lambda x: dt.data_normalize(x, ["log", "range"], output_range=(2, 3)), x, backend)
    assert (y == 2).all() and not dx.any()
    assert not forward(case("mvn", eps=1e-60), x, backend).any()


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_tied_extremes_share_the_gradient_of_a_range(layout, backend):
    x = arrange(noise(2, 3, 70, 71).clamp(-1, 1), layout)
    assert_matches_reference(lambda x: dt.data_normalize(x, "range"), x, backend)


@pytest.mark.parametrize("isotropic", [True, False])
@pytest.mark.parametrize("beta", [0.5, 1, 1.5])
def test_tv_of_flat_areas_has_a_finite_gradient(beta, isotropic, backend):
    x = torch.zeros(1, 2, 12, 40)
    x[..., 6:, 20:] = 1
    _, dx = assert_matches_reference(lambda x: dt.tv_loss(x, beta, isotropic=isotropic), x, backend)
    assert dx.isfinite().all() and not dx[..., :4, :].any()


def test_gram_of_many_float16_positions_is_finite(backend):
    assert (forward(dt.gram, torch.full((1, 4, 512, 512), 2.0, dtype=torch.float16), backend) == 4 * 512 * 512).all()


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(
    "layer", [case("gram"), case("tv_loss"), case("mvn"), case("data_normalize", steps="additive")], ids=str
)
def test_long_sums_of_equal_terms_stay_accurate(layer, layout, backend):
    x = arrange(torch.tensor([0.1, 0.7]).repeat(1, 2, 500, 500), layout)
    assert_close(forward(layer, x, backend), forward(layer, x.double(), "reference"))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf, 0.0, -1.0])
@pytest.mark.parametrize(
    "layer",
    [
        *(case("lrn", size=3, beta=beta) for beta in (0.75, 0.6)),
        case("lrn", size=3, region="within_channel"),
        case("mvn"),
        case("mvn", normalize_variance=False),
        case("gram"),
        *(case("tv_loss", beta=beta, reduction="none") for beta in (2, 1, 2.5)),
        *(case("data_normalize", steps=step) for step in ("log", "stdev", "range", "additive", "returns")),
    ],
    ids=str,
)
def test_special_values_spread_as_in_the_reference(layer, special, layout, backend):
    x = noise(3, 6, 5, 9).abs() + 0.5
    x[0, 1, 0, 0] = x[1, 4, 2, 3] = x[1, 5, 4, 8] = special
    assert_matches_reference(layer, arrange(x, layout), backend)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_is_read_and_rounded_as_pytorch_does(dtype, backend):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    factors = 1.0, 1.25, 2.0**-7
    if backend == "triton" and dtype == torch.bfloat16 and not ON_GPU:
        # A GPU converts in hardware. The interpreter's imitation truncates, and garbles subnormal numbers.
        x, factors = x[x.abs() > 1e-30], factors[::2]
    for factor in factors:
        y = forward(case("data_normalize", steps="stdev", input_stdev=1 / factor), x, backend)
        torch.testing.assert_close(y, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True)
