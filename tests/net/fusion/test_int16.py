"""Nets with their products in 16-bit integers, against the same nets in float32."""

import copy
import pickle

import cv2
import numpy as np
import pytest
import skimage.data
import torch

import demitasse as dt
from demitasse import dnn
from tests.caffe_files import convolution, files, needs_public, text
from tests.net.fusion.programs import fused, randomised, running_programs

PROTOTXT = text(convolution("x > a", 64), convolution("a > y", 96, 1), shapes=((1, 64, 18, 18),))
X = torch.randn(1, 64, 18, 18, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(tmp_path):
    randomised(PROTOTXT).save(tmp_path / "net.caffemodel")
    return PROTOTXT, tmp_path / "net.caffemodel"


def run(net):
    return fused(net.requires_grad_(False), X)["y"]


def test_only_a_request_rounds_the_products(model):
    exact, rounded = run(dt.load(*model)), run(dt.load(*model, precision="int16"))
    assert torch.equal(exact, run(dt.load(*model, precision="float32")))
    assert 1e-4 < (rounded - exact).abs().max() / exact.abs().max() < 5e-3
    with pytest.raises(ValueError, match="precision must be one of 'float32', 'int16', got 'auto'"):
        dt.load(*model, precision="auto")


def test_the_precision_outlasts_a_copy_a_changed_weight_and_a_replaced_layer(model):
    net = dt.load(*model, precision="int16")
    expected = run(net)
    assert torch.equal(run(copy.deepcopy(net)), expected) and torch.equal(
        run(pickle.loads(pickle.dumps(net))), expected
    )
    name, last = list(net.layers.items())[-1]
    last.weight *= 2
    last.bias *= 2
    assert torch.equal(run(net), 2 * expected)
    net.layers[name] = copy.deepcopy(last)
    assert torch.equal(run(net), 2 * expected)


def test_opencvs_target_turns_it_on_and_off(model):
    net = dnn.readNetFromCaffe(*model)
    net.setInput(X.numpy())
    for target, precision in (cv2.dnn.DNN_TARGET_CPU_FP16, "int16"), (cv2.dnn.DNN_TARGET_CPU, "float32"):
        net.setPreferableTarget(target)
        with running_programs():
            np.testing.assert_array_equal(net.forward(), run(dt.load(*model, precision=precision)))


def photographs(name):
    """Each with something to find."""
    if name != "wechat_detect":
        face = skimage.data.astronaut()[:300, 100:400, ::-1]
        return [face, face[20:240, 30:250][:, ::-1], np.tile(face[:220], (1, 2, 1))]
    code = cv2.resize(cv2.QRCodeEncoder.create().encode("demitasse"), (150, 150), interpolation=cv2.INTER_NEAREST)
    scenes = [skimage.data.camera(), skimage.data.coffee()[..., 1].copy()]
    for scene, at in zip(scenes, (40, 210), strict=True):
        scene[at : at + 150, at : at + 150] = code
    return scenes


def boxes(net, x):
    """In the input's pixels, from left to right."""
    found = fused(net.requires_grad_(False), x)
    if "scores" in found:
        corners = found["boxes"][found["scores"][..., 1] > 0.5]
    else:
        (rows,) = found.values()
        corners = rows[rows[..., 2] > 0.5][:, 3:]
    return (corners * torch.tensor(x.shape[:1:-1] * 2)).sort(0).values


@needs_public
@pytest.mark.parametrize(
    ("name", "scale", "mean"),
    [
        ("retinaface", 1, (104, 117, 123)),
        ("ultraface_rfb320", 1 / 128, (127, 127, 127)),
        ("wechat_detect", 1 / 255, 0),
        ("yufacedetectnet_v1", 1, (104, 117, 123)),
    ],
)
def test_a_trained_detector_finds_the_same_boxes(name, scale, mean):
    nets = dt.load(*files(name)), dt.load(*files(name), precision="int16")
    (shape,) = nets[0].inputs.values()
    for photograph in photographs(name):
        x = cv2.dnn.blobFromImage(np.ascontiguousarray(photograph), scale, shape[:1:-1], mean)
        exact, rounded = (boxes(net, x) for net in nets)
        assert len(exact) and rounded.shape == exact.shape
        assert 0 < (rounded - exact).abs().max() < 1
