"""A no-data value or a NaN in a net's input spoils only the results whose windows hold it, as in Caffe."""

import copy

import numpy as np
import pytest
import skimage.data
import torch

from demitasse import caffe, dnn
from tests.caffe_files import text
from tests.net.fusion.programs import fused, randomised, running_programs, watching_programs

LAYERS = {
    "winograd": "Convolution a > y | convolution_param { num_output: 32 kernel_size: 3 pad: 1 }",
    "narrow groups": "Convolution a > y | convolution_param { num_output: 32 kernel_size: 1 group: 8 }",
    "transposed": "Deconvolution a > y | convolution_param { num_output: 5 kernel_size: 3 stride: 2 }",
}
X = torch.randn(2, 32, 24, 24, generator=torch.Generator().manual_seed(0))


def spoiled(value, where):
    x = X.clone()
    x[where] = value
    return x


def assert_clean_results_are_exact(got, x, exact):
    with np.errstate(all="ignore"):
        expected, clean = exact(x)["y"], exact(X)["y"]
    untouched = expected == clean
    assert untouched[1].sum() > 100 and not untouched.all()
    torch.testing.assert_close(torch.as_tensor(got)[untouched].double(), clean[untouched], atol=2e-5, rtol=0)


@pytest.mark.parametrize("where", [np.s_[1, 3, 9, 9], np.s_[1, :, 3:]], ids=["one", "most"])
@pytest.mark.parametrize("value", [-9999, 1e8, -3.4e38, torch.inf, torch.nan])
@pytest.mark.parametrize("layer", LAYERS)
def test_other_results_stay_exact_and_the_next_call_is_fused_again(layer, value, where):
    net, x = randomised(text("Power x > a", LAYERS[layer], shapes=[X.shape])), spoiled(value, where)
    exact = copy.deepcopy(net).double()
    assert_clean_results_are_exact(net(x)["y"], x, exact)
    assert_clean_results_are_exact(net(x.clone().requires_grad_())["y"].detach(), x, exact)
    fused(net, X)


def test_a_no_data_value_is_found_after_resizing_has_smeared_its_edge():
    net = randomised(text("Power x > a", LAYERS["winograd"], shapes=[X.shape]))
    x = torch.nn.functional.interpolate(spoiled(-9999, np.s_[1, :, 12:]), (29, 29), mode="bilinear")
    with watching_programs() as runs:
        net(x)
    assert not runs
    fused(net, x[:1])


def test_pycaffe_and_dnn_do_the_same(tmp_path):
    net = randomised(prototxt := text("Power x > a", LAYERS["winograd"], shapes=[X.shape]))
    net.save(weights := tmp_path / "net.caffemodel")
    pycaffe, opencv = caffe.Net(prototxt, weights, caffe.TEST), dnn.readNetFromCaffe(prototxt, weights)
    x = spoiled(-3e38, np.s_[1, 3, 9, 9])
    for run in (lambda x: pycaffe.forward(x=x)["y"], lambda x: (opencv.setInput(x), opencv.forward())[1]):
        assert_clean_results_are_exact(run(x.numpy()), x, net.double())
        with running_programs():
            run(X.numpy())


@pytest.mark.parametrize("name", ["astronaut", "coffee", "colorwheel", "logo"])
def test_ordinary_pictures_stay_fused(name):
    net = randomised(text("Power x > a", LAYERS["winograd"], shapes=[(1, 3, 9, 9)]))
    x = torch.tensor(getattr(skimage.data, name)()[::2, ::2, :3]).permute(2, 0, 1)[None].float()
    centred = x - torch.tensor([123.68, 116.779, 103.939]).view(3, 1, 1)
    letterboxed = torch.nn.functional.pad(centred, (0, 0, 60, 60), value=0.061)
    for picture in (x, x / 255, centred, letterboxed, x // 64, 0 * x, (x > 250) * 255.0):
        fused(net, picture)
