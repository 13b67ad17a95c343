"""DataNormalizer against its steps run one by one in NumPy."""

import itertools

import numpy as np
import pytest
import torch

import demitasse as dt
from demitasse.ops.layers.normalizer import steps as normalizer_steps
from tests.oracle import CPU_BACKENDS

RANDOM = np.random.default_rng(0)
X, LABEL = RANDOM.uniform(1, 2, (2, 3, 4, 5)), RANDOM.uniform(1, 3, (2, 3, 2))
FIXED = {"input_mean": [0.1, -0.2, 0.3], "input_stdev": [2.0, -0.5, 3.0], "input_range": (-1, 4)}


@pytest.fixture(autouse=True, params=CPU_BACKENDS)
def backend(request):
    with dt.use_backend(request.param):
        yield


def plane_steps(v, steps, c, input_mean=None, input_stdev=None, input_range=None, output_range=(0, 1)):
    for step in steps:
        if step == "log":
            v = np.log(v)
        elif step == "center":
            v = v - (v.mean() if input_mean is None else input_mean[c])
        elif step == "stdev":
            v = v / ((v.std() or 1) if input_stdev is None else input_stdev[c])
        elif step == "range":
            low, high = input_range or (v.min(), v.max())
            v = (v - low) / ((high - low) or 1) * (output_range[1] - output_range[0]) + output_range[0]
        elif step == "additive":
            v = v.cumsum()
        else:
            v = np.r_[0, v[1:] / v[:-1] - 1]
    return v


def by_hand(x, steps, ignore_channels=(), **arguments):
    y = x.copy()
    for n, c in np.ndindex(x.shape[:2]):
        if c not in ignore_channels:
            y[n, c] = plane_steps(np.ravel(x[n, c]), steps, c, **arguments).reshape(x.shape[2:])
    return y


def same(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("fixed", [names for n in range(4) for names in itertools.combinations(FIXED, n)], ids=str)
def test_merged_rescaling_steps_equal_the_steps_one_by_one(fixed):
    arguments = {name: FIXED[name] for name in fixed} | {"output_range": (-2, 3)}
    x = X.copy()
    x[1, 2] = 1.5
    for count in range(4):
        for steps in itertools.product(["center", "stdev", "range"], repeat=count):
            # What a fixed step makes of a constant is not exact, and NumPy's deviation of that is not 0.
            data = X if fixed else x
            same(dt.data_normalize(data, steps, **arguments), by_hand(data, steps, **arguments))


@pytest.mark.parametrize(
    "steps",
    [
        ["log"],
        ["additive", "log", "center"],
        ["returns", "stdev", "additive"],
        ["additive", "returns"],
        ["log", "range"],
    ],
)
def test_steps_run_in_order_around_ignored_channels(steps):
    x = X.copy()
    x[:, 1] *= -1
    same(dt.data_normalize(x, steps, ignore_channels=[1]), by_hand(x, steps, ignore_channels=[1]))


def test_neighbouring_steps_become_one_pass():
    assert (
        len(normalizer_steps.pipeline(["log", "center", "stdev", "range"], None, None, (0, 2), (0, 1), ()).stages) == 1
    )


def test_a_series_is_one_plane_and_names_take_any_case():
    same(dt.data_normalize(X.ravel(), "CeNTER"), X.ravel() - X.mean())


def test_no_steps_is_a_copy():
    y = dt.data_normalize(X, [])
    assert np.array_equal(y, X) and not np.shares_memory(y, X)


def test_numbers_may_come_as_arrays_or_tensors():
    y = dt.data_normalize(X, ["center", "stdev"], input_mean=np.array([1, 2, 3]), input_stdev=torch.tensor(2.0))
    same(y, (X - np.array([1, 2, 3]).reshape(3, 1, 1)) / 2)


def test_a_range_reaches_both_ends_exactly():
    y = dt.data_normalize(torch.rand(50, 3, 41, generator=torch.Generator().manual_seed(0)), "range")
    assert (y.amin(2) == 0).all() and (y.amax(2) == 1).all()


def test_16_bit_steps_are_not_rounded_in_between():
    x = torch.linspace(1000, 1100, 64).bfloat16()
    expected = by_hand(x.double().numpy()[None, None], ["log", "returns"])[0, 0]
    np.testing.assert_allclose(dt.data_normalize(x, ["log", "returns"]).double(), expected, atol=1e-5)


def test_a_label_has_its_own_statistics():
    y, label = dt.data_normalize(X, ["center", "range"], label=LABEL, ignore_channels=[2])
    same(y, by_hand(X, ["center", "range"], [2]))
    same(label, by_hand(LABEL, ["center", "range"], [2]))


def test_a_label_of_single_values_skips_the_steps_that_need_statistics():
    _, label = dt.data_normalize(X, ["log", "center", "stdev"], input_stdev=2, label=np.array([3.0, 5.0]))
    same(label, np.log([3.0, 5.0]) / 2)


def test_a_label_takes_the_numbers_of_its_data_channel():
    _, label = dt.data_normalize(X, "center", input_mean=[1, 2, 3], label=np.array([3.0, 5.0]), label_data_channel=1)
    same(label, np.array([1.0, 3.0]))


def test_a_label_continues_the_data():
    steps = ["returns", "center", "stdev"]
    both = by_hand(np.concatenate([X.reshape(2, 3, 20), LABEL], 2), steps, [0])
    y, label = dt.data_normalize(X, steps, label=LABEL, across_data_and_label=True, ignore_channels=[0])
    same(y, both[..., :20].reshape(X.shape))
    same(label, both[..., 20:])


def test_a_label_continues_one_channel():
    steps, given = ["center", "stdev"], np.array([3.0, 5.0])
    both = by_hand(np.concatenate([X[:, 1].reshape(2, 1, 20), given.reshape(2, 1, 1)], 2), steps)
    expected = by_hand(X, steps)
    expected[:, 1] = both[:, 0, :20].reshape(2, 4, 5)
    y, label = dt.data_normalize(X, steps, label=given, across_data_and_label=True, label_data_channel=1)
    same(y, expected)
    same(label, both[:, 0, 20])


def test_a_label_continues_a_series():
    y, label = dt.data_normalize(
        np.array([1.0, 2.0]), "additive", label=np.array([3.0, 4.0]), across_data_and_label=True
    )
    assert y.tolist() + label.tolist() == [1, 3, 6, 10]


@pytest.mark.parametrize("channel", [None, 2])
def test_gradients_reach_both_data_and_label(channel):
    x, label = (torch.tensor(a, requires_grad=True) for a in (X[:1], LABEL[:1] if channel is None else LABEL[:1, :1]))
    arguments = {"across_data_and_label": True, "label_data_channel": channel}
    assert torch.autograd.gradcheck(
        lambda x, label: dt.data_normalize(x, ["stdev"], label=label, **arguments), (x, label)
    )
