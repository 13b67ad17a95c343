"""What `dt.load` gives, as a PyTorch module."""

import copy
import io

import numpy as np
import pytest
import torch

import demitasse as dt
from demitasse.net.layers import base
from tests.caffe_files import files, text

GAUSSIAN = 'weight_filler { type: "gaussian" std: 0.1 }'
TRAINING = f"""
layer {{ name: "feed" type: "Data" top: "data" top: "label" data_param {{ source: "absent" batch_size: 4 }} }}
layer {{ name: "fixed" type: "InnerProduct" bottom: "data" top: "a" param {{ lr_mult: 0 }} param {{ lr_mult: 0 }}
        inner_product_param {{ num_output: 16 {GAUSSIAN} }} }}
layer {{ name: "drop" type: "Dropout" bottom: "a" top: "a" dropout_param {{ dropout_ratio: 0.1 }} }}
layer {{ name: "fc.2" type: "InnerProduct" bottom: "a" top: "b" inner_product_param {{ num_output: 2 {GAUSSIAN} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "label" }}
""".encode()


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    torch.manual_seed(0)
    before = dict(base.REGISTERED)
    yield
    base.REGISTERED.clear()
    base.REGISTERED.update(before)


def test_a_net_with_a_data_layer_trains_and_keeps_frozen_weights(tmp_path):
    net, x = dt.load(TRAINING, phase="train"), torch.randn(64, 2, 2)
    optimiser, label = torch.optim.Adam(net.parameters(), 0.1), (x[:, 0, 0] > 0).long()
    first, fixed = net.loss(net(x, label)).item(), net.layers["fixed"].weight.clone()
    for _ in range(40):
        optimiser.zero_grad()
        net.loss(net(data=x, label=label)).backward()
        optimiser.step()
    assert net.training and net.eval()(x, label)["loss"] < first / 3 and torch.equal(net.layers["fixed"].weight, fixed)
    net.save(tmp_path / "trained.caffemodel")
    assert torch.equal(
        dt.load(TRAINING, tmp_path / "trained.caffemodel")(x, outputs="b")["b"], net(x, outputs="b")["b"]
    )


def test_only_the_layers_that_an_output_needs_are_run():
    net, called = dt.load(*files("format_v1")), []
    for name, layer in net.layers.items():
        layer.register_forward_hook(lambda *_, name=name: called.append(name))
    x = torch.randn(5, 3, 20, 11)
    assert net(x, outputs=["conv"])["conv"].shape == (5, 5, 20, 11) and called == ["conv", "relu"]
    with pytest.raises(ValueError, match=r"layer 'fc' .* bottom of 5×5×10×5 it needs blobs of 5×250"):
        net(x)


def test_it_is_copied_pickled_converted_and_compiled_like_any_module():
    net = dt.load(*files("net_inception"))
    x = torch.randn(net.inputs["x"])
    before, expected = x.clone(), net(x)
    torch.save(net, file := io.BytesIO())
    others = copy.deepcopy(net), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (*others, torch.compile(net, backend="eager", fullgraph=True)):
        torch.testing.assert_close(other(x), expected)
    torch.testing.assert_close(net(x.double().numpy()), expected)
    torch.testing.assert_close(
        net.double()(x), {name: y.double() for name, y in expected.items()}, atol=1e-5, rtol=1e-5
    )
    assert torch.equal(x, before) and all(y.is_meta for y in net.to("meta")(x).values())


def test_it_prints_its_wiring_and_settings():
    assert "(conv): Convolution(x → conv; num_output=5, pad=1, kernel_size=3)" in repr(dt.load(*files("format_v1")))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net: net(), "input 'x' is missing"),
        (lambda net: net(data=torch.ones(1)), "inputs are 'x', but it got 'data'"),
        (lambda net: net(torch.ones(1, 3, 5, 7), outputs=["nope"]), "no blob 'nope'"),
        (lambda net: net(torch.ones(1, 4, 5, 7)), "layer 'conv' .* 5×4×3×3"),
        (lambda net: net([1.0]), "input 'x' must be a tensor"),
    ],
)
def test_a_wrong_call_is_explained(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(dt.load(*files("format_v1")))


def test_a_registered_layer_has_settings_and_weights(tmp_path):
    @dt.register_layer("Gain")
    class Gain(dt.Layer):
        def setup(self):
            self.declare("weight", 3.0)

        def sizes(self, x):
            return [(x[1], 1, 1)]

        def forward(self, x):
            assert self.settings["gain_param"] == {
                "shift": 0.5,
                "mode": "FAST",
                "tag": ["a", "b"],
                "more": {"on": True},
            }
            return x * self.weight + self.settings["gain_param"]["shift"]

    prototxt = text("Gain x > y | gain_param { shift: 0.5 mode: FAST tag: 'a' tag: 'b' more { on: true } }")
    dt.load(prototxt).save(tmp_path / "gain.caffemodel")
    net = dt.load(prototxt, tmp_path / "gain.caffemodel")
    assert net(torch.ones(1, 3, 1, 1))["y"].flatten().tolist() == [3.5] * 3 and len(list(net.parameters())) == 1


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ('type: "xavier"', 0, 105**-0.5),
        ('type: "msra" variance_norm: FAN_OUT', 0, (2 / 400) ** 0.5),
        ('type: "uniform" min: 1 max: 3', 2, 3**-0.5),
        ('type: "gaussian" std: 2 sparse: 100', 0, 1),
        ('type: "positive_unitball"', 1 / 105, 3**-0.5 / 105),
    ],
)
def test_random_fillers_have_their_statistics(filler, mean, deviation):
    net = dt.load(text(f"InnerProduct x > y | inner_product_param {{ num_output: 400 weight_filler {{ {filler} }} }}"))
    weight = net.layers["y"].weight.detach().numpy()
    np.testing.assert_allclose([weight.mean(), weight.std()], [mean, deviation], atol=0.03 * deviation)


def test_a_compiled_lstm_goes_on_from_its_last_call():
    layer = 'LSTM x y > h | recurrent_param { num_output: 4 weight_filler { type: "msra" } }'
    net, x = dt.load(text(layer, shapes=[(2, 3, 5), (2, 3)])).requires_grad_(False), torch.randn(4, 3, 5)
    whole, compiled = copy.deepcopy(net)(x, torch.ones(4, 3))["h"], torch.compile(net, backend="aot_eager")
    torch.testing.assert_close(torch.cat([compiled(half, torch.ones(2, 3))["h"] for half in x.split(2)]), whole)
