"""The fused net against the plain one, and that nothing else about it shows."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.utils.prune
from hypothesis import given, settings
from hypothesis import strategies as st

import demitasse as dt
from demitasse import caffe
from demitasse.ops.nets.convolution import has_kernel
from tests.caffe_files import agree, files, small_ssd, text
from tests.net.fusion.programs import (
    check,
    fused,
    fused_layers,
    plainly,
    randomised,
    running_programs,
    watching_programs,
)


def pairs(*choices):
    return st.sampled_from(choices).map(lambda n: [n, n]) | st.lists(st.sampled_from(choices), min_size=2, max_size=2)


AFTER = [
    "BatchNorm a > a",
    "Scale a > a | scale_param { bias_term: true }",
    "Bias a > a",
    "ReLU a > a",
    "ReLU a > a | relu_param { negative_slope: 0.1 }",
    "PReLU a > a",
    "ReLU6 a > a",
    "Dropout a > a",
    "Eltwise a a > a",
    "Pooling a > a | pooling_param { kernel_size: 3 stride: 2 pad: 1 }",
    "Pooling a > a | pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 2 }",
    "Pooling a > a | pooling_param { global_pooling: true pool: AVE }",
]


@settings(max_examples=250, deadline=None, derandomize=True, database=None)
@given(
    window=st.tuples(pairs(1, 3, 5), pairs(1, 2), pairs(0, 1, 3), pairs(1, 2)) | st.just((3, 1, 1, 1)),
    channels=st.sampled_from(
        [(3, 20, 1), (40, 70, 1), (66, 96, 2), (6, 9, 3), (24, 48, 12), (8, 8, 8), (21, 21, 21), (32, 32, 32)]
    ),
    shape=st.tuples(st.integers(1, 3), st.integers(9, 30), st.integers(9, 30)),
    after=st.lists(st.sampled_from(AFTER), max_size=4),
    wiring=st.sampled_from(["ReLU a > out", "Eltwise a b > out", "Concat b a b > out"]),
)
def test_any_convolution_with_any_layers_after_it(window, channels, shape, after, wiring):
    fields = "kernel_size: {} stride: {} pad: {} dilation: {} num_output: {} group: {}".format(*window, *channels[1:])
    first = f"Convolution x > a | convolution_param {{ {fields} }}"
    side = [layer.replace("> a", "> b").replace(" a ", " b ").replace(" a ", " b ") for layer in (first, *after)]
    x = 3 * torch.randn(shape[0], channels[0], *shape[1:], generator=torch.Generator().manual_seed(0))
    check(randomised(text(*side, first, *after, wiring, shapes=[x.shape])), x)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    window=st.tuples(pairs(2, 3, 4, 8), pairs(1, 2, 3), pairs(0, 1, 2)),
    channels=st.sampled_from([(1, 1, 1), (3, 5, 1), (40, 24, 1), (6, 9, 3), (21, 21, 21)]),
    shape=st.tuples(st.integers(1, 2), st.integers(6, 20), st.integers(6, 20)),
    after=st.lists(st.sampled_from(AFTER), max_size=2),
    wiring=st.sampled_from(["ReLU a > out", "Concat a a > out", "Concat a > out"]),
)
def test_any_deconvolution(window, channels, shape, after, wiring):
    fields = "kernel_size: {} stride: {} pad: {} num_output: {} group: {}".format(*window, *channels[1:])
    x = 3 * torch.randn(shape[0], channels[0], *shape[1:], generator=torch.Generator().manual_seed(0))
    net = randomised(text(f"Deconvolution x > a | convolution_param {{ {fields} }}", *after, wiring, shapes=[x.shape]))
    if has_kernel(net.layers["a"].convolution):
        check(net, x)
    else:
        agree(net(x)["out"], plainly(net, x)["out"].numpy(), "out")


@pytest.mark.parametrize("rows", [1, 3, 4, 50])
@pytest.mark.parametrize(("shape", "outputs"), [((1,), 1), ((7, 3, 5), 2), ((41, 5, 11), 37), ((33000,), 9)])
@pytest.mark.parametrize("after", [(), ("PReLU a > a",), ("ReLU a > a",)])
def test_any_inner_product(rows, shape, outputs, after):
    x = torch.randn(rows, *shape, generator=torch.Generator().manual_seed(0))
    layer = f"InnerProduct x > a | inner_product_param {{ num_output: {outputs} bias_term: {rows != 3} }}"
    net = randomised(text(layer, *after, shapes=[x.shape]))
    assert fused_layers(net, x) == [["InnerProduct", *(layer.split()[0] for layer in after)]]
    check(net, x)
    check(net, x.movedim(1, -1).contiguous().movedim(-1, 1))
    net.layers["a"].weight.numpy()[-1, -1] += 100
    check(net, x)


LIGHT = [
    ["Softmax a > b"],
    ["Softmax a > b | softmax_param { axis: -1 }"],
    [
        "Reshape a > r | reshape_param { shape { dim: [0, -1, 3] } }",
        "Softmax r > s | softmax_param { axis: 2 }",
        "Flatten s > b",
    ],
    ["Flatten a > f", "Concat f f > b"],
    ["Permute a > p | permute_param { order: [0, 2, 3, 1] }", "Flatten p > f", "Concat f f > b"],
    ["Normalize a > b | norm_param { across_spatial: false channel_shared: false }"],
    ["LRN a > b | lrn_param { local_size: 3 }"],
    ["LRN a > b | lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"],
    ["Slice a > l r | slice_param { slice_point: 1 }", "Concat r l > b"],
    ["ShuffleChannel a > b | shuffle_channel_param { group: 3 }"],
    ["Crop a x > b"],
    ["Pooling a > p | pooling_param { kernel_size: 1 stride: 2 }", "Crop a p > b"],
]


@pytest.mark.parametrize("layers", LIGHT)
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 9, 7), (3, 6, 1, 5), (1, 75, 23, 19), (2, 2100, 3, 1)])
def test_a_light_layer_joins_the_block_before_it(layers, shape):
    x = 30 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    net = randomised(text("Pooling x > a | pooling_param { kernel_size: 1 }", *layers, shapes=[shape]))
    assert fused_layers(net, x) == [["Pooling"], *([layer.split()[0]] for layer in layers)]
    check(net, x)
    check(net, x, net.blobs)
    leaf = x.clone().requires_grad_()
    ours, expected = (
        torch.autograd.grad(run(net, leaf)["b"].square().sum(), leaf)[0] for run in (type(net).__call__, plainly)
    )
    agree(ours, expected.numpy())


def test_a_crop_with_offsets_and_a_sum_after_it():
    layers = "Pooling x > a | pooling_param { kernel_size: 1 }", "Crop a y > c | crop_param { offset: [2, 1] }"
    x, y = torch.randn(2, 9, 8, 7), torch.randn(2, 9, 5, 6)
    net = dt.load(text(*layers, "Eltwise c y > s", "ReLU s > s", shapes=[x.shape, y.shape]))
    assert torch.equal(fused(net, x, y)["s"], (x[:, :, 2:7, 1:] + y).relu())


def test_softmax_of_values_that_are_not_finite():
    x = torch.tensor([[0, -torch.inf, 1], [0, torch.nan, 1], [0, torch.inf, 1], [-torch.inf] * 3, [0, -200, 3e38]])
    net = dt.load(text("Concat x > a", "Softmax a > b", shapes=[(5, 3, 1, 1)]))
    assert fused_layers(net, x[..., None, None]) == [["Concat"], ["Softmax"]]
    torch.testing.assert_close(net(x[..., None, None])["b"][..., 0, 0], x.softmax(1), equal_nan=True)


def test_a_net_without_weights_takes_any_number_of_channels():
    net = dt.load(text("Pooling x > a | pooling_param { kernel_size: 2 }", "ReLU a > a", shapes=[(1, 16, 5, 5)]))
    for channels in (16, 40, 3):
        check(net, torch.randn(1, channels, 5, 5))


BLOCK = (
    "Convolution x > a | convolution_param { kernel_size: 3 pad: 1 num_output: 32 }",
    *AFTER[:2],
    "Eltwise a x > sum",
    "ReLU sum > sum",
    "Convolution sum > left | convolution_param { kernel_size: 1 num_output: 5 }",
    "Convolution sum > right | convolution_param { kernel_size: 3 pad: 1 num_output: 40 }",
    "ReLU right > right",
    "Concat left right > out",
)
X = torch.randn(2, 32, 14, 17, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def net():
    return randomised(text(*BLOCK, shapes=[X.shape]))


def test_a_block_becomes_two_operations_unless_more_is_asked_for(net):
    assert fused_layers(net, X) == [
        ["Convolution", "BatchNorm", "Scale", "Eltwise", "ReLU"],
        ["Concat", "Convolution", "Convolution", "ReLU"],
    ]
    check(net, X, ["a", "right", "sum", "out"])


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.layers["sum"].register_forward_hook(lambda *_: None),
        lambda net: net.layers["left"].bias.requires_grad_(),
        lambda net: net.layers["sum"].train(),
        lambda net: torch.nn.utils.prune.l1_unstructured(net.layers["a"], "weight", 0.5),
        lambda net: net.double(),
    ],
)
def test_what_a_program_cannot_do_turns_it_off(net, change):
    fused(net, X)
    change(net)
    with watching_programs() as runs:
        torch.testing.assert_close(net(X), plainly(net, X), rtol=0, atol=0)
    assert not runs


def test_the_layers_around_a_replaced_one_stay_fused(net):
    net.layers["sum_"] = torch.nn.Conv2d(32, 32, 1)
    with running_programs() as runs, torch.no_grad():
        agree(net(X)["out"], plainly(net, X)["out"].numpy())
    assert len(runs) == 2


def test_a_residual_that_comes_to_be_broadcast_and_a_crop_that_comes_to_cut_channels():
    layers = BLOCK[0], "Eltwise a y > sum", "Crop sum z > out | crop_param { axis: 1 }"
    net = randomised(text(*layers, shapes=[X.shape] * 3))
    for y, z in (X, X[:, :, 3:]), (X[:1, :, :1], X[:, :, 3:]), (X, X[:, 5:]), (X, X):
        agree(fused(net, X, y, z)["out"], plainly(net, X, y, z)["out"].numpy())


def test_an_empty_blob_between_fused_layers():
    layers = (
        "Filter x y > f",
        "Pooling f > p | pooling_param { kernel_size: 2 }",
        "Slice p > a b | slice_param { slice_point: 32 }",
    )
    net = dt.load(text(*layers, shapes=[X.shape, (2,)]))
    for kept in (1, 2):
        results = fused(net, X, (torch.arange(2) < kept).float())
        assert results["a"].shape == (kept, 32, 13, 16) and results["b"].shape == (kept, 0, 13, 16)
    assert net(X, torch.zeros(2))["a"].shape == (0, 32, 13, 16)


def test_a_frozen_net_has_the_inputs_gradient(net):
    check(net, X, ["sum", "out"])
    x = X.clone().requires_grad_()
    results = [run(net, x, outputs=["sum", "out"]) for run in (type(net).__call__, plainly)]
    ours, expected = (torch.autograd.grad(sum(y.square().sum() for y in found.values()), x)[0] for found in results)
    agree(ours, expected.numpy())


def _step_with_a_fused_optimiser(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], 0.1, fused=True).step()


def _swap_two_values(layer):
    values = layer.bias.numpy()
    values[[0, 32 - 1]] = values[[32 - 1, 0]]


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.data.neg_(),
        lambda layer: layer.weight.numpy().__setitem__((31, 31, 2, 2), 1),
        _swap_two_values,
        _step_with_a_fused_optimiser,
        lambda layer: setattr(layer.weight, "data", layer.weight.data.transpose(2, 3).contiguous()),
        lambda layer: setattr(layer, "bias", torch.nn.Parameter(torch.ones(32), False)),
    ],
)
def test_a_changed_weight_takes_effect_however_it_was_written(net, change):
    before = net(X)["out"]
    kept = before.clone()
    change(net.layers["a"])
    assert not torch.allclose(check(net, X)["out"], before, atol=1e-3) and torch.equal(before, kept)


def test_a_weight_in_a_layout_that_the_kernels_cannot_read_takes_effect_too(net):
    before = fused(net, X)["out"]
    net.layers["a"].weight.data = net.layers["a"].weight.data.transpose(2, 3)
    agree(after := net(X)["out"], plainly(net, X)["out"].numpy(), "out")
    assert not torch.allclose(after, before, atol=1e-3)


def test_pycaffe_sees_a_write_through_a_view_that_it_gave_long_before():
    net, x = caffe.Net(*files("net_residual"), caffe.TEST), np.ones((2, 3, 9, 9), np.float32)
    first, weights = net.forward(x=x, end="a_scale")["a"].copy(), net.params["a_scale"][1].data
    net.forward(end="a_scale")
    weights += 1
    with running_programs():
        agree(net.forward(end="a_scale")["a"], first + 1)


def test_pooling_keeps_nan_and_caffes_empty_windows():
    x = X.clone()
    x[0, 3, 4, 4] = torch.nan
    for method in ("MAX", "AVE"):
        net = dt.load(
            text(f"Pooling x > a | pooling_param {{ pool: {method} kernel_size: 1 stride: 2 }}", shapes=[X.shape])
        )
        assert check(net, x)["a"][0, 3, 2, 2].isnan()


def test_the_maximum_of_both_infinities_is_the_larger():
    net = dt.load(text("Pooling x > a | pooling_param { kernel_size: 2 }", shapes=[(1, 1, 2, 2)]))
    assert fused(net, torch.tensor([[[[-torch.inf, 0], [torch.inf, 1]]]]))["a"].item() == torch.inf


def test_the_number_of_threads_changes_no_bit(net, threads):
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(fused(net, X)["out"])
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


def test_a_compiled_net_is_one_call_and_sees_a_write_made_just_before(net):
    def changed(x):
        net.layers["a"].bias.add_(1)
        return net(x)["out"] * 2

    graphs = []
    fused(torch.compile(net, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True), X)
    assert "demitasse.net" in graphs[0] and "conv2d" not in graphs[0]
    for x in (X, X[:1, :, 2:]):
        agree(torch.compile(changed, backend="aot_eager", fullgraph=True)(x), 2 * plainly(net, x)["out"].numpy())
    twin = copy.deepcopy(net)
    twin.layers["left"].bias.add_(1)
    agree(torch.compile(twin, backend="eager", fullgraph=True)(X)["out"], plainly(twin, X)["out"].numpy())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_detector_gives_its_boxes(fullgraph):
    torch.manual_seed(0)
    torch.compiler.reset()
    net, x = dt.load(small_ssd()).requires_grad_(False), torch.randn(1, 3, 27, 35)
    torch.testing.assert_close(fused(torch.compile(net, backend="aot_eager", fullgraph=fullgraph), x), net(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_net_in_16_bits_keeps_its_type(net, dtype):
    expected, got = fused(net, X)["out"], net.to(dtype)(X)["out"]
    assert got.dtype == dtype and (got - expected).abs().max() < 4 * torch.finfo(dtype).eps * expected.abs().max()
