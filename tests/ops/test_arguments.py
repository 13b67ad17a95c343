"""What the layers accept, and what they say of the rest."""

import math
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import demitasse as dt

X = torch.rand(2, 3, 4, 5)
ARRAY = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
TABLE_STEPS = "center", "stdev", "range", "additive", "returns"
LAYERS = [dt.lrn, dt.mvn, dt.gram, dt.tv_loss, lambda x: dt.data_normalize(x, "center")]


def normalize(x=X, steps="center", **arguments):
    return dt.data_normalize(x, steps, **arguments)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dt.lrn(X, size=0), "size .* 0"),
        (lambda: dt.lrn(X, size=2.5), "size .* 2.5"),
        (lambda: dt.lrn(X, size=True), "size .* True"),
        (lambda: dt.lrn(X, alpha=-1), "alpha .* -1"),
        (lambda: dt.lrn(X, beta=math.nan), "beta .* nan"),
        (lambda: dt.lrn(X, k=0), "k .* 0"),
        (lambda: dt.lrn(X, k="1"), "k .* '1'"),
        (lambda: dt.lrn(X, region="within"), "region .* 'within'"),
        (lambda: dt.lrn(X[0], region="within_channel"), r"4 axes .* \(3, 4, 5\)"),
        (lambda: dt.lrn(X[0, 0, 0]), r"x .* \(5,\)"),
        (lambda: dt.lrn([[1.0]]), "x .* list"),
        (lambda: dt.lrn(X.cfloat()), "x .*complex64"),
        (lambda: dt.lrn(X.to_sparse()), "x .*sparse"),
        (lambda: dt.lrn(np.array([["a"]])), "x .*U1"),
        (lambda: dt.lrn(np.ma.masked_less(ARRAY, 0)), "x .* masked"),
        (lambda: dt.mvn(X, eps=0), "eps .* 0"),
        (lambda: dt.mvn(X, across_channels="False"), "across_channels .* 'False'"),
        (lambda: dt.mvn(X[0, 0]), r"\(4, 5\) .* across_channels=True"),
        (lambda: dt.gram(X, axis=0), "axis .* 0"),
        (lambda: dt.gram(X, axis=4), "axis .* 4"),
        (lambda: dt.gram(X, axis=-4), "axis .* -4"),
        (lambda: dt.gram(X, beta=-2), "beta .* -2"),
        (lambda: dt.gram(X, normalize=True), "normalize .* True"),
        (lambda: dt.gram(X, gradient="true"), "gradient .* 'true'"),
        (lambda: dt.tv_loss(X, beta=0), "beta .* 0"),
        (lambda: dt.tv_loss(X, reduction=None), "reduction .* None"),
        (lambda: normalize(steps=["log", "scale"]), "steps .* 'scale'"),
        (lambda: normalize(steps=[["log"]]), r"steps .* \['log'\]"),
        (lambda: normalize(steps={"log", "center"}), "steps .* {"),
        (lambda: normalize(input_stdev=0), "input_stdev .*0"),
        (lambda: normalize(input_mean=[1, 2]), "input_mean is for 2 channels, but the data has 3"),
        (lambda: normalize(input_mean=torch.ones(3, requires_grad=True)), "input_mean .* gradient"),
        (lambda: normalize(input_range=(1, 1)), r"input_range must rise, got \(1, 1\)"),
        (lambda: normalize(output_range=3), "output_range .* 3"),
        (lambda: normalize(ignore_channels=[3]), r"ignore_channels .* \(3,\)"),
        (lambda: (normalize(ignore_channels=[1]), normalize(ignore_channels=[True])), "ignore_channels .* True"),
        *((lambda s=s: normalize(X[0, 0], s), rf"'{s}' .* \(4, 5\) .* channel_axis=-1") for s in TABLE_STEPS),
        (lambda: normalize(X[0, 0, :1], channel_axis=-1), "each series holds one value"),
        (lambda: normalize(channel_axis=4), "channel_axis .* 4"),
        (lambda: normalize(ignore_nan="yes"), "ignore_nan .* 'yes'"),
        (lambda: normalize(input_range=[(0, 1), (2, 3), (4, 5)]), re.escape("([lows], [highs])")),
        (lambda: normalize(input_range=([0, 0, 5], [1, 1, 1])), "input_range must rise for channel 2"),
        (lambda: normalize(label=X[:, :2], across_data_and_label=True), r"across_data_and_label .* \(2, 2, 4, 5\)"),
        (lambda: normalize(label=X[:, :1], label_data_channel=3), "label_data_channel .* 3"),
        (lambda: normalize(label=X[:, :1], input_mean=[1, 2, 3]), "pass label_data_channel"),
        (lambda: dt.nn.LRN(size=-1), "size .* -1"),
        (lambda: dt.nn.DataNormalizer(["centre"]), "steps .* 'centre'"),
        (lambda: dt.accelerate("model"), "model .* str"),
        (lambda: dt.use_backend("cuda").__enter__(), "back end .* 'cuda'"),
        (lambda: dt.use_backend("numba")(dt.lrn)(X.to("meta")), "'numba' .* meta"),
    ],
)
def test_a_bad_argument_is_named_with_its_value(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


@pytest.mark.parametrize("layer", LAYERS)
def test_any_numpy_array_gives_an_array(layer):
    packed = np.zeros(ARRAY.shape, [("pad", "u1"), ("value", "f4")])
    packed["value"] = ARRAY
    read_only = np.broadcast_to(ARRAY, ARRAY.shape)
    reversed_ = ARRAY[..., ::-1].copy()[..., ::-1]
    expected = layer(torch.from_numpy(ARRAY)).numpy()
    for array in (ARRAY, np.asfortranarray(ARRAY), ARRAY.astype(">f4"), read_only, reversed_, packed["value"]):
        with warnings.catch_warnings(action="error"):
            y = layer(array)
        assert isinstance(y, np.ndarray) and np.array_equal(y, expected)


@pytest.mark.parametrize("layer", LAYERS)
def test_integers_become_float32(layer):
    x = (X * 100).int()
    assert torch.equal(layer(x), layer(x.double()).float())
    assert np.array_equal(layer(x.numpy().astype(np.uint16)), layer(x.float()).numpy())


@pytest.mark.parametrize("make", [torch.tensor, np.array, pd.Series])
def test_large_integers_keep_their_last_digits(make):
    seconds = make([1_700_000_000 + n for n in range(4)])
    assert dt.data_normalize(seconds, "center").tolist() == [-1.5, -0.5, 0.5, 1.5]


def test_numpy_scalars_serve_as_arguments():
    assert torch.equal(dt.lrn(X, np.int64(3), np.float32(0.5), np.float64(0.75), 2), dt.lrn(X, 3, 0.5, 0.75, 2.0))
