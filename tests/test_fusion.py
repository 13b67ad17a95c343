"""The rewritten net against the plain one, and that nothing else about it shows."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.utils.prune
from hypothesis import given, settings
from hypothesis import strategies as st

import demitasse as dt
from demitasse import caffe
from tests.caffe_files import agree, files, small_ssd, text


def randomised(prototxt):
    torch.manual_seed(0)
    net = dt.load(prototxt).requires_grad_(False)
    for name, x in net.state_dict().items():
        x.uniform_(0.5, 2) if name.endswith(("variance", "factor")) else x.normal_(0, max(x[0].numel(), 4) ** -0.5)
    return net


def plainly(net, *inputs, **named):
    with dt.use_backend("reference"):
        return net(*inputs, **named)


def check(net, x, outputs=None):
    got, expected = net(x, outputs=outputs), plainly(net, x, outputs=outputs)
    for name, y in expected.items():
        agree(got[name], y.numpy(), name)
        assert got[name].is_contiguous()
    return got


def kinds(node):
    return [type(inner.layer).__name__ for inner in getattr(node.layer, "nodes", [node])]


def steps(net, x, outputs=None):
    names, keep = [], [net.graph.blobs[name] for name in outputs or net.outputs]
    net.executor.run({0: x}, keep, lambda node, bottoms: (names.extend(kinds(node)), node.layer(*bottoms))[1])
    return names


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
    check(
        randomised(text(f"Deconvolution x > a | convolution_param {{ {fields} }}", *after, wiring, shapes=[x.shape])), x
    )


@pytest.mark.parametrize("rows", [1, 3, 4, 50])
@pytest.mark.parametrize(("shape", "outputs"), [((1,), 1), ((7, 3, 5), 2), ((41, 5, 11), 37), ((33000,), 9)])
@pytest.mark.parametrize("after", [(), ("PReLU a > a",), ("ReLU a > a",)])
def test_any_inner_product(rows, shape, outputs, after):
    x = torch.randn(rows, *shape, generator=torch.Generator().manual_seed(0))
    layer = f"InnerProduct x > a | inner_product_param {{ num_output: {outputs} bias_term: {rows != 3} }}"
    net = randomised(text(layer, *after, shapes=[x.shape]))
    assert steps(net, x) == ["Multiply"]
    check(net, x)
    check(net, x.movedim(1, -1).contiguous().movedim(-1, 1))
    net.layers["a"].weight.numpy()[-1, -1] += 100
    check(net, x)


LIGHT = [
    (["Softmax"], "Softmax a > b"),
    (["Softmax"], "Softmax a > b | softmax_param { axis: -1 }"),
    (["View", "Softmax", "View"], "Reshape a > r | reshape_param { shape { dim: [0, -1, 3] } }",
     "Softmax r > s | softmax_param { axis: 2 }", "Flatten s > b"),
    (["View", "Join"], "Flatten a > f", "Concat f f > b"),
    (["Normalize"], "Normalize a > b | norm_param { across_spatial: false channel_shared: false }"),
    (["LRN"], "LRN a > b | lrn_param { local_size: 3 }"),
    (["LRN"], "LRN a > b | lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
    (["Slice", "Join"], "Slice a > l r | slice_param { slice_point: 1 }", "Concat r l > b"),
    (["Shuffle"], "ShuffleChannel a > b | shuffle_channel_param { group: 3 }"),
    (["Crop"], "Crop a x > b"),
    (["Pool", "Crop"], "Pooling a > p | pooling_param { kernel_size: 1 stride: 2 }", "Crop a p > b"),
]  # fmt: skip


@pytest.mark.parametrize("layers", LIGHT)
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 9, 7), (3, 6, 1, 5), (1, 75, 23, 19), (2, 2100, 3, 1)])
def test_a_light_layer_joins_the_block_before_it(layers, shape):
    x = 30 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    net = randomised(text("Pooling x > a | pooling_param { kernel_size: 1 }", *layers[1:], shapes=[shape]))
    assert steps(net, x) == ["Pool", *layers[0]]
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
    assert torch.equal(net(x, y)["s"], (x[:, :, 2:7, 1:] + y).relu())


def test_softmax_of_values_that_are_not_finite():
    x = torch.tensor([[0, -torch.inf, 1], [0, torch.nan, 1], [0, torch.inf, 1], [-torch.inf] * 3, [0, -200, 3e38]])
    net = dt.load(text("Concat x > a", "Softmax a > b", shapes=[(5, 3, 1, 1)]))
    assert steps(net, x[..., None, None]) == ["Join", "Softmax"]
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


def test_a_block_becomes_two_steps_unless_more_is_asked_for(net):
    assert steps(net, X) == ["Convolve", "Join"]
    check(net, X, ["a", "right", "sum", "out"])
    net.layers["sum"].register_forward_hook(lambda *_: None)
    assert "Eltwise" in steps(net, X)
    assert "BatchNorm" in steps(randomised(text(*BLOCK, shapes=[X.shape])).requires_grad_(), X)


def test_a_frozen_net_has_the_inputs_gradient(net):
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
        lambda layer: setattr(layer.weight, "data", layer.weight.data.transpose(2, 3)),
        lambda layer: setattr(layer, "bias", torch.nn.Parameter(torch.ones(32), False)),
        lambda layer: torch.nn.utils.prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_a_changed_weight_takes_effect_however_it_was_written(net, change):
    before = net(X)["out"]
    kept = before.clone()
    change(net.layers["a"])
    assert not torch.allclose(check(net, X)["out"], before, atol=1e-3) and torch.equal(before, kept)


def test_pycaffe_sees_a_write_through_a_view_that_it_gave_long_before():
    net, x = caffe.Net(*files("net_residual"), caffe.TEST), np.ones((2, 3, 9, 9), np.float32)
    first, weights = net.forward(x=x, end="a_scale")["a"].copy(), net.params["a_scale"][1].data
    net.forward(end="a_scale")
    weights += 1
    agree(net.forward(end="a_scale")["a"], first + 1)


def test_pooling_keeps_nan_and_caffes_empty_windows():
    x = X.clone()
    x[0, 3, 4, 4] = torch.nan
    for method in ("MAX", "AVE"):
        net = dt.load(
            text(f"Pooling x > a | pooling_param {{ pool: {method} kernel_size: 1 stride: 2 }}", shapes=[X.shape])
        )
        assert steps(net, x) == ["Pool"] and check(net, x)["a"][0, 3, 2, 2].isnan()


def test_the_maximum_of_both_infinities_is_the_larger():
    net = dt.load(text("Pooling x > a | pooling_param { kernel_size: 2 }", shapes=[(1, 1, 2, 2)]))
    assert net(torch.tensor([[[[-torch.inf, 0], [torch.inf, 1]]]]))["a"].item() == torch.inf


def test_the_kernel_for_regions_agrees_with_their_formula():
    generator = torch.Generator().manual_seed(0)
    x, corners = torch.randn(2, 21, 13, 17, generator=generator), torch.randint(-40, 120, (50, 4), generator=generator)
    regions = torch.cat([torch.arange(50)[:, None] % 2, corners], 1)
    layer = "ROIPooling x y > a | roi_pooling_param { pooled_h: 3 pooled_w: 7 spatial_scale: 0.2 }"
    net = dt.load(text(layer, shapes=[x.shape, regions.shape]))
    assert torch.equal(net(x, regions)["a"], plainly(net, x, regions)["a"])


def test_the_number_of_threads_changes_no_bit(net, threads):
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(net(X)["out"])
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


def test_a_compiled_net_is_one_call_and_sees_a_write_made_just_before(net):
    def changed(x):
        net.layers["a"].bias.add_(1)
        return net(x)["out"] * 2

    graphs = []
    torch.compile(net, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)(X)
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
    torch.testing.assert_close(torch.compile(net, backend="aot_eager", fullgraph=fullgraph)(x), net(x))


def test_a_compiled_lstm_goes_on_from_its_last_call():
    layer = 'LSTM x y > h | recurrent_param { num_output: 4 weight_filler { type: "msra" } }'
    net, x = dt.load(text(layer, shapes=[(2, 3, 5), (2, 3)])).requires_grad_(False), torch.randn(4, 3, 5)
    whole, compiled = copy.deepcopy(net)(x, torch.ones(4, 3))["h"], torch.compile(net, backend="aot_eager")
    torch.testing.assert_close(torch.cat([compiled(half, torch.ones(2, 3))["h"] for half in x.split(2)]), whole)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_net_in_16_bits_keeps_its_type(net, dtype):
    expected, got = net(X)["out"], net.to(dtype)(X)["out"]
    assert got.dtype == dtype and (got - expected).abs().max() < 4 * torch.finfo(dtype).eps * expected.abs().max()
