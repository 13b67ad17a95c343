"""What a net's callers do that fusion must not get wrong: default devices, hooks and replaced layers."""

import copy
import io
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.modules import module as modules

import demitasse as dt
from demitasse import caffe, dnn
from tests.caffe_files import CASES, XAVIER, agree, arrays, convolution, notes, text
from tests.net.fusion.programs import plainly


@pytest.fixture
def other_defaults():
    torch.set_default_device("meta")
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_device(None)
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("other_defaults")
def test_the_default_device_and_type_change_nothing():
    for folder in CASES:
        case, data = notes(folder), arrays(folder)
        if case["phase"] == "TEST" and not (case["stages"] or case["level"] or "alias" in folder.name):
            paths = folder / "net.prototxt", case["weights"] and folder / case["weights"]
            if "missing" not in folder.name:
                for name, y in dt.load(*paths).requires_grad_(False)(**data["in"]).items():
                    agree(y, data["out"][name], f"{folder.name}: {name}")


@pytest.mark.usefixtures("other_defaults")
def test_the_default_device_leaves_lazy_weights_pycaffe_and_dnn_on_the_cpu(tmp_path):
    bilinear = 'convolution_param { num_output: 4 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" } }'
    prototxt = text(convolution("x > a", 4), f"Deconvolution a > b | {bilinear}")
    x = np.ones((2, 3, 5, 7), np.float32)
    net = dt.load(b'input: "x"\n' + prototxt.partition(b"\n")[2]).requires_grad_(False)
    expected = net(x)["b"].numpy()
    net.save(weights := tmp_path / "net.caffemodel")
    pycaffe, opencv = caffe.Net(prototxt, weights, caffe.TEST), dnn.readNetFromCaffe(prototxt, weights)
    assert not pycaffe.blobs["x"].data.any()
    opencv.setInput(x)
    for y in (plainly(net, x)["b"], pycaffe.forward(x=x)["b"], opencv.forward()):
        agree(y, expected)


@pytest.fixture
def net():
    torch.manual_seed(0)
    head = f"InnerProduct p > fc | inner_product_param {{ num_output: 5 {XAVIER} }}"
    pooling = "Pooling r > p | pooling_param { global_pooling: true }"
    return dt.load(text(convolution("x > a", 8), "ReLU a > r", pooling, head, "Softmax fc > prob")).requires_grad_(
        False
    )


X = torch.randn(2, 3, 5, 7, generator=torch.Generator().manual_seed(0))
HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]


@pytest.mark.parametrize("name", ["a", "r", "fc"])
@pytest.mark.parametrize("kind", HOOKS)
@pytest.mark.parametrize("scope", ["layer", "global"])
def test_a_hook_on_a_frozen_net_is_called(net, scope, kind, name):
    x, seen, layer = X.clone().requires_grad_(), [], net.layers[name]
    net(x)
    register = getattr(layer, f"register_{kind}") if scope == "layer" else getattr(modules, f"register_module_{kind}")
    with register(lambda module, *_: seen.append(module)), warnings.catch_warnings(action="ignore"):
        net(x)["prob"][0, 0].backward()
    assert seen.count(layer) == 1


def test_a_pre_hook_and_a_patched_forward_count_under_torch_compile_too(net):
    torch.compiler.reset()
    net.layers["r"].register_forward_pre_hook(lambda _, bottoms: -bottoms[0])
    torch.testing.assert_close(torch.compile(net, backend="eager", fullgraph=True)(X), plainly(net, X))


def test_a_patched_forward_runs(net):
    net(X)
    net.layers["r"].forward = torch.zeros_like
    assert not net(X, outputs="p")["p"].any()


@pytest.mark.parametrize(
    "replace",
    [
        lambda net, new: net.layers.__setitem__("fc", new),
        lambda net, new: net.layers.update({"fc": new}),
        lambda net, new: net.set_submodule("layers.fc", new),
        lambda net, new: net.layers._modules.__setitem__("fc", new),
    ],
)
def test_a_new_head_runs_and_trains(net, replace):
    features = net(X, outputs="p")["p"].flatten(1)
    replace(net, head := nn.Linear(8, 2))
    y = net(X)["prob"]
    torch.testing.assert_close(y, head(features).softmax(1))
    y[:, 0].sum().backward()
    assert head.weight.grad.any() and net.shapes()["prob"] == (2, 2)
    torch.save(net, file := io.BytesIO())
    torch.compiler.reset()
    twins = copy.deepcopy(net), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (*twins, torch.compile(net, backend="eager", fullgraph=True)):
        torch.testing.assert_close(twin(X)["prob"], y)


def test_a_replacement_runs_once_a_call_and_can_be_replaced_again(net):
    original, expected = net.layers["r"], net(X)
    net.layers["r"] = norm = nn.BatchNorm2d(8)
    net(X), net(X[:1]), net.shapes()
    assert norm.num_batches_tracked == 2 and norm.training
    net.layers["r"] = original
    assert torch.equal(net(X)["prob"], expected["prob"])


def test_another_nets_layer_takes_the_name_of_its_place(net, tmp_path):
    other = dt.load(text(convolution("x > elsewhere", 8)))
    net.layers["a"] = other.layers["elsewhere"]
    torch.testing.assert_close(net(X, outputs="a")["a"], other(X)["elsewhere"])
    net.save(tmp_path / "net.caffemodel")
    saved = dt.load(text(convolution("x > a", 8)), tmp_path / "net.caffemodel")
    assert torch.equal(saved.layers["a"].weight, other.layers["elsewhere"].weight)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda net: net.layers.__delitem__("fc"), "not added or removed"),
        (lambda net: delattr(net.layers, "fc"), "not added or removed"),
        (lambda net: net.layers.pop("fc"), "not added or removed"),
        (lambda net: net.layers.clear(), "not added or removed"),
        (lambda net: net.layers.__setitem__("fc2", nn.ReLU()), "not added or removed"),
        (lambda net: net.layers.__setitem__("fc", None), "only be replaced by a module"),
        (lambda net: net.layers.__setitem__("input", nn.ReLU()), "inputs are those of its prototxt"),
        (lambda net: setattr(net, "layers", nn.ModuleDict()), "one by one"),
    ],
)
def test_a_change_that_cannot_work_raises_and_changes_nothing(net, change, words):
    expected, keys = net(X), list(net.layers)
    with pytest.raises((TypeError, ValueError), match=words):
        change(net)
    assert list(net.layers) == keys and torch.equal(net(X)["prob"], expected["prob"])


def test_a_foreign_module_is_named_when_it_fails_or_is_saved(net, tmp_path):
    net.layers["fc"] = nn.Linear(9, 2)
    with pytest.raises(ValueError, match=r"^layer 'fc' \(Linear\): .*2x8 and 9x2"):
        net(X)
    with pytest.raises(ValueError, match=r"'fc' was replaced by a Linear.*state_dict"):
        net.save(tmp_path / "net.caffemodel")
    assert not list(tmp_path.iterdir())
