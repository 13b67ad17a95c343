"""Nets against what Caffe computed for them, through `dt.load` and `caffe.Net`."""

import contextlib
import copy
import json
import re
import warnings

import pytest
import torch

import demitasse as dt
from demitasse import caffe
from tests.caffe_files import CASES, PUBLIC, RECORDED, TRAINED, agree, arrays, needs_public, notes

every_case = pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
REJECTED = json.loads((RECORDED / "rejected.json").read_text())


def expectations(folder):
    data = arrays(folder)
    if folder.name == "graph_inplace_alias":  # In Caffe, a ReLU on one branch changes what the other reads.
        data["out"]["y"] = 2 * data["in"]["x"]
        data["blob"] = {"flat": data["out"]["flat"]}
    return data


def check_module(net, data, has_gradient, floor=1):
    def blob(key):
        layer, index = key.rsplit("/", 1)
        return getattr(net.layers[layer], net.layers[layer].declared[int(index)].name)

    for key, expected in data["param"].items():
        agree(blob(key), expected, key)
    with torch.no_grad():  # Fused. On a copy, as a forward can change a state.
        for name, y in copy.deepcopy(net)(**data["in"]).items():
            agree(y, data["out"][name], name, floor)
    inputs = {name: torch.tensor(x, requires_grad=True) for name, x in data["in"].items()}
    got = net(**inputs, outputs=[*data["out"], *data["blob"]])
    for name, expected in (data["out"] | data["blob"]).items():
        agree(got[name], expected, name, floor)
    for key, expected in data["param_after"].items():
        agree(blob(key), expected, key)
    if has_gradient:
        sum((got[name] * torch.tensor(dy)).sum() for name, dy in data["out_diff"].items()).backward()
        for key, expected in (data["in_diff"] | data["param_diff"]).items():
            x = inputs[key] if key in inputs else blob(key)
            agree(torch.zeros_like(x) if x.grad is None else x.grad, expected, key, floor)
    for name, expected in data["out2"].items():
        agree(net(**inputs)[name], expected, name)


def check_pycaffe(net, data, has_gradient, floor=1):
    def blob(key):
        return net.params[key.rsplit("/", 1)[0]][int(key.rsplit("/", 1)[1])]

    for name, x in data["in"].items():
        net.blobs[name].reshape(*x.shape)
        net.blobs[name].data[...] = x
    assert list(net.forward()) == sorted(data["out"])
    for name, expected in (data["out"] | data["blob"]).items():
        agree(net.blobs[name].data, expected, name, floor)
    for key, expected in (data["param"] | data["param_after"]).items():
        agree(blob(key).data, expected, key)
    if has_gradient:
        net.backward(**data["out_diff"])
        for key, expected in (data["in_diff"] | data["param_diff"]).items():
            agree((net.blobs[key] if key in net.inputs else blob(key)).diff, expected, key, floor)
    for name, expected in data["out2"].items():
        agree(net.forward()[name], expected, name)


def test_all_cases_are_there():
    assert len(CASES) == 189


@every_case
def test_a_module_agrees_with_caffe(folder):
    case = notes(folder)
    weights, strict = case["weights"] and folder / case["weights"], folder.name != "format_weights_missing_layer"
    with contextlib.nullcontext() if strict else pytest.warns(UserWarning, match="no weights for"):
        net = dt.load(folder / "net.prototxt", weights, case["phase"].lower(), case["stages"], case["level"], strict)
    assert (list(net.inputs), net.outputs, net.loss_weights) == (case["inputs"], case["outputs"], case["loss_weights"])
    check_module(net, expectations(folder), case["true_gradient"])


@every_case
def test_pycaffe_agrees_with_caffe(folder):
    case = notes(folder)
    weights = case["weights"] and str(folder / case["weights"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net = caffe.Net(
            str(folder / "net.prototxt"), getattr(caffe, case["phase"]), case["level"], case["stages"], weights
        )
    assert any("no weights for" in str(w.message) for w in caught) == (folder.name == "format_weights_missing_layer")
    assert list(net.blobs) == case["blobs"]
    assert [[name, layer.type] for name, layer in zip(net._layer_names, net.layers, strict=True)] == case["layers"]
    check_pycaffe(net, expectations(folder), case["true_gradient"])


@needs_public
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_agrees_with_caffe(name):
    folder = PUBLIC / "trained" / name
    paths = max(folder.glob("*.prototxt")), folder / "net.caffemodel"  # The trunk, where there is one.
    check_module(dt.load(*paths).requires_grad_(), arrays(folder), True, floor=0)
    forced = re.sub(rb"force_backward.*", b"", paths[0].read_bytes()) + b"\nforce_backward: true"  # As it was recorded.
    check_pycaffe(caffe.Net(forced, paths[1], caffe.TEST), arrays(folder), True, floor=0)


@needs_public
def test_the_deploy_files_load_with_caffes_shapes():
    paths = sorted(PUBLIC.glob("deploy/*.prototxt"))
    assert len(paths) == 12
    for path in paths:
        net = caffe.Net(path, caffe.TEST)
        if path.stem == "mobilenet_ssd":  # Caffe itself lacks its layers; SSD's 1,917 priors are well known.
            assert net.blobs["mbox_priorbox"].shape == (1, 2, 4 * 1917)
            continue
        assert json.loads(path.with_suffix(".shapes.json").read_text()) == {
            "inputs": net.inputs,
            "outputs": net.outputs,
            "blobs": {name: list(blob.shape) for name, blob in net.blobs.items()},
            "params": {name: [list(blob.shape) for blob in blobs] for name, blobs in net.params.items()},
        }


def _windows(x):
    return x.unfold(2, 2, 1).unfold(3, 2, 1).flatten(4)


MERELY_LACKING = {
    "lrn_even_size": lambda x: dt.lrn(x, 4),
    "lrn_3d": dt.lrn,
    "mvn_5d": lambda x: torch.nn.functional.instance_norm(x, eps=1e-12),
    "pool_stochastic": lambda x: _windows(x).square().sum(4) / _windows(x).sum(4),
    "threshold_backward": torch.ones_like,
    "eltwise_broadcast": torch.add,
    "absval_inplace": torch.abs,
    "embed_force_backward": lambda x: torch.zeros(3, 3),
    "graph_inplace_after_use": torch.tanh,
}
CAUSES = {
    "conv_stride_h_only": "'op'.* both stride_h and stride_w",
    "conv_kernel_twice": "'op'.* both kernel_size and kernel_h",
    "conv_group_mismatch": "'op'.* 2 groups do not divide 3 input",
    "pool_pad_equals_kernel": "'op'.* pad .* below its kernel",
    "pool_pad_h_only": "'op'.* both pad_h and pad_w",
    "pool_global_with_kernel": "'op'.* global_pooling takes no kernel",
    "pool_5d": "'op'.* needs 4 axes",
    "spp_small_input": "'op'.* pad .* below its kernel",
    "eltwise_prod_coeff": "'op'.* coeff is for SUM",
    "slice_uneven": "'op'.* 3 cannot be cut evenly in 2",
    "reshape_wrong_count": r"'op'.* 2×3×5×7 cannot take the shape \[4, -1\]",
    "crop_out_of_range": "'op'.* at offset 2 is outside",
    "graph_unknown_bottom": "'y'.* bottom 'nope'",
    "graph_duplicate_top": "'again'.* top 'y' is already",
    "format_mixed_v1_v2": "mixes `layer` with the older `layers`, as in 'y'",
    "graph_include_and_exclude": "'op' has both include and exclude",
    "format_unknown_field": "line 14, layer 'op'.* no field named \"slope\"",
}


@pytest.mark.parametrize("name", REJECTED)
def test_a_net_that_caffe_rejects_runs_or_is_explained(name):
    prototxt = REJECTED[name]["prototxt"].encode()
    if name in CAUSES:
        with pytest.raises(ValueError, match=CAUSES[name]):
            dt.load(prototxt)
        return
    net = dt.load(prototxt)
    inputs = [torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.1 for shape in net.inputs.values()]
    torch.testing.assert_close(net(*inputs)[net.outputs[-1]], MERELY_LACKING[name](*inputs), atol=1e-4, rtol=1e-4)
    other = caffe.Net(prototxt, caffe.TEST)
    other.backward(**other.forward(**{key: x.numpy() for key, x in zip(net.inputs, inputs, strict=True)}))
