"""The layers against values from elsewhere: real Caffe, published figures, and the formulas written out in NumPy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import demitasse as dt
from tests.oracle import CPU_BACKENDS, forward_and_backward

RECORDED = sorted(path.parent for path in (Path(__file__).parents[1] / "data/caffe").glob("[lm][rv]n_*/case.json"))
X = np.random.default_rng(0).normal(size=(2, 5, 4, 6))


@pytest.fixture(autouse=True, params=CPU_BACKENDS)
def backend(request):
    with dt.use_backend(request.param):
        yield request.param


def same(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-12)


def recorded_layer(folder):
    block = re.search(r"(?:lrn|mvn)_param \{(.*?)\}", (folder / "net.prototxt").read_text())
    fields = dict(re.findall(r"(\w+): (\S+)", block[1] if block else ""))
    region = fields.pop("norm_region", "across_channels").lower()
    arguments = {name.removeprefix("local_"): json.loads(value) for name, value in fields.items()}
    if folder.name.startswith("mvn"):
        if folder.name == "mvn_2d_plane":  # Only Caffe's layer takes a table's single values, and makes them 0.
            return lambda x: dt.load(folder / "net.prototxt")(x)["y"].view_as(x)
        return lambda x: dt.mvn(x, **arguments)
    return lambda x: dt.lrn(x, **arguments | ({"k": 1} if region == "within_channel" else {}), region=region)


@pytest.mark.parametrize("folder", RECORDED, ids=lambda folder: folder.name)
def test_agrees_with_real_caffe(folder, backend):
    data = {name: torch.from_numpy(array) for name, array in np.load(folder / "data.npz").items()}
    x = data["in/x"]
    y, _, dx = forward_and_backward(recorded_layer(folder), x, backend, data["out_diff/y"].view_as(x))
    pairs = [(y, data["out/y"].view_as(x))]
    if json.loads((folder / "case.json").read_text())["true_gradient"]:
        pairs.append((dx, data["in_diff/x"]))
    for got, expected in pairs:
        assert (got - expected).abs().max() <= 1e-4 * max(1, expected.abs().max())


def test_all_recorded_cases_are_found():
    assert len(RECORDED) == 26


def test_mycaffes_figures():
    g = dt.gram(np.arange(120).reshape(2, 3, 4, 5) * 0.01)
    same([*g[0, 0], g[-1, -1, -1]], [0.247, 0.627, 1.007, 24.047])
    same(dt.tv_loss(np.arange(120).reshape(1, 3, 4, 10) * 0.1, beta=2.5), 82.0137624747)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 1001])
def test_lrn_windows(size):
    def window(i):
        return slice(max(i - (size - 1) // 2, 0), i + size // 2 + 1)

    across, within = np.empty_like(X), np.empty_like(X)
    for n, c, i, j in np.ndindex(X.shape):
        across[n, c, i, j] = (X[n, window(c), i, j] ** 2).sum() / size
        within[n, c, i, j] = (X[n, c, window(i), window(j)] ** 2).sum() / size**2
    same(dt.lrn(X, size, 0.7, 0.6, 2), X * (2 + 0.7 * across) ** -0.6)
    same(dt.lrn(X, size, 0.7, 0.6, 2, "within_channel"), X * (2 + 0.7 * within) ** -0.6)


@pytest.mark.parametrize("axes", [(2, 3), (1, 2, 3)])
def test_mvn(axes):
    centered = X - X.mean(axes, keepdims=True)
    same(dt.mvn(X, True, len(axes) == 3, 0.1), centered / (X.std(axes, keepdims=True) + 0.1))
    same(dt.mvn(X, False, len(axes) == 3), centered)


def test_gram_axes_and_scales():
    same(dt.gram(X, 1), np.einsum("achw,bchw->ab", X, X))
    same(dt.gram(X, -1, normalize="positions"), np.einsum("ncaw,ncbw->ncab", X, X) / 6)
    same(dt.gram(X, alpha=2, beta=3, normalize="all"), np.einsum("nahw,nbhw->nab", X, X) * 6 / 120)


@pytest.mark.parametrize(("gradient", "s"), [("exact", 6), ("unscaled", 1), ("inverse", 1 / 6)])
def test_gram_gradients(gradient, s, backend):
    _, dg, dx = forward_and_backward(lambda x: dt.gram(x, alpha=2, beta=3, gradient=gradient), torch.tensor(X), backend)
    same(dx, s * np.einsum("nab,nbhw->nahw", dg + dg.mT, X))


@pytest.mark.parametrize("shape", [(1, 37, 900), (2, 130, 33, 7), (1, 5, 40000)])
def test_gram_is_exactly_symmetric(shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for g in (dt.gram(x, alpha=0.3), dt.gram(x.movedim(1, -1).contiguous().movedim(-1, 1))):
        assert torch.equal(g, g.mT)


@pytest.mark.parametrize("beta", [0.5, 1, 2, 3])
def test_tv_loss(beta):
    dx, dy = np.diff(X, axis=3), np.diff(X, axis=2)
    terms = np.hypot(dx[:, :, :-1], dy[..., :-1]) ** beta
    same(dt.tv_loss(X, beta), terms.sum())
    same(dt.tv_loss(X, beta, "none"), terms.sum((1, 2, 3)))
    same(dt.tv_loss(X[0, 0], beta, "none"), [*terms[0, 0].sum(1), 0])
    same(dt.tv_loss(X, beta, "mean", False), ((abs(dx) ** beta).sum() + (abs(dy) ** beta).sum()) / X.size)
