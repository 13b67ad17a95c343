"""Weights that do not belong, names that mislead, and inputs that would take more than they need."""

import gc
import sys
import weakref

import pytest
import torch

import demitasse as dt
from demitasse._support import memory
from tests.caffe_files import XAVIER, files, text
from tests.processes import python


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_new_sequence_forgets_a_nan(kind):
    prototxt = text(f"{kind} x y > h | recurrent_param {{ num_output: 4 {XAVIER} }}", shapes=[(3, 1, 2), (3, 1)])
    net, x, goes_on = dt.load(prototxt), torch.randn(3, 1, 2), torch.tensor([[0.0], [1], [1]])
    expected = net(x, goes_on)["h"]
    assert net(x * torch.nan, goes_on)["h"].isnan().all()
    assert torch.equal(net(x, goes_on)["h"], expected)


@pytest.mark.parametrize(("outputs", "channels"), [(4, 3), (1, 1)])
def test_a_transposed_kernel_is_refused(outputs, channels, tmp_path):
    def prototxt(height, width):
        window = f"num_output: {outputs} kernel_h: {height} kernel_w: {width}"
        return text(f"Convolution x > y | convolution_param {{ {window} }}", shapes=[(1, channels, 9, 9)])

    dt.load(prototxt(1, 7)).save(tmp_path / "net.caffemodel")
    with pytest.raises(ValueError, match=r"needs blobs of \d×\d×7×1, \d, but .* has \d×\d×1×7, \d$"):
        dt.load(prototxt(7, 1), tmp_path / "net.caffemodel")


@pytest.mark.parametrize("kind", ["Convolution", "ConvolutionDepthwise"])
@pytest.mark.parametrize("wrong", [(1, 4, 5), (1, 4, 5, 5, 5), (1, 2, 5, 5)])
def test_a_refused_input_changes_nothing(kind, wrong):
    layer = f"{kind} x > y | convolution_param {{ num_output: 4 kernel_size: 1 stride: 2 {XAVIER} }}"
    net, x = dt.load(text(layer, shapes=[(1, 4, 5, 5)])), torch.randn(1, 4, 5, 5)
    expected = net(x)["y"]
    with pytest.raises(ValueError, match="layer 'y'"):
        net(torch.zeros(wrong))
    assert torch.equal(net(x)["y"], expected)


def classifier(head="fc", classes=5, frozen=""):
    layers = (f"InnerProduct x > a | {frozen} inner_product_param {{ num_output: 6 {XAVIER} }}",)
    return text(*layers, f"InnerProduct a > {head} | inner_product_param {{ num_output: {classes} }}")


def test_weights_that_load_in_part_or_not_at_all_say_so(tmp_path):
    (trained := dt.load(classifier())).save(weights := tmp_path / "net.caffemodel")
    with pytest.raises(ValueError, match=r"'fc'.*2×6.*5×6.*another name.*strict=False.*net.layers\['fc'\] ="):
        dt.load(classifier(classes=2), weights, strict=False)
    with pytest.warns(UserWarning, match="no weights for the layer 'new', so the fillers' values stay"):
        net = dt.load(classifier("new", 2), weights, strict=False)
    assert torch.equal(net.layers["a"].weight, trained.layers["a"].weight)
    with pytest.raises(ValueError, match="no weights for the layers 'a', 'fc', nor for any other"):
        dt.load(classifier(), files("prelu")[1], strict=False)


def test_a_printed_net_shows_what_lr_mult_froze():
    lines = repr(dt.load(classifier(frozen="param { lr_mult: 0 }"))).splitlines()
    assert [line.strip() for line in lines if "frozen" in line] == [
        "(a): InnerProduct(x → a; num_output=6; frozen: weight)"
    ]


@pytest.mark.parametrize(
    ("name", "words"), [("m.onnx", "demitasse convert"), ("m.PT2", "demitasse convert"), ("m.pth", "state_dict")]
)
def test_weights_are_not_saved_under_another_formats_name(name, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        dt.load(classifier()).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def long_net(kind, count):
    convolution = "convolution_param { num_output: 8 kernel_size: 1 }"
    layers = {
        "alternating": [
            f"TanH t{n} > t{n + 1}" if n % 2 else f"Convolution t{n} > t{n + 1} | {convolution}" for n in range(count)
        ],
        "namesakes": ["ReLU t0 > t0"] * count,
        "wide": [
            *(f"Pooling t0 > t{n + 1} | pooling_param {{ kernel_size: 1 }}" for n in range(count)),
            f"Concat {' '.join(f't{n + 1}' for n in range(count))} > all",
        ],
    }
    return text("Power x > t0", *layers[kind], shapes=[(1, 8, 2, 2)])


@pytest.mark.parametrize("kind", ["alternating", "namesakes", "wide"])
def test_the_work_grows_in_step_with_the_layers(kind):
    """Counted in lines of Python, which unlike seconds do not depend on the machine."""

    def lines(count):
        total = 0

        def trace(frame, event, _):
            nonlocal total
            total += 1
            return trace if "demitasse" in frame.f_code.co_filename else None

        prototxt = long_net(kind, count)
        sys.settrace(trace)
        try:
            net = dt.load(prototxt).requires_grad_(False)
            net(torch.zeros(1, 8, 2, 2))
            net(torch.zeros(1, 8, 2, 2), outputs=net.blobs)
        finally:
            sys.settrace(None)
        return total

    dt.load(long_net(kind, 4)).requires_grad_(False)(torch.zeros(1, 8, 2, 2))  # Compiles the kernels.
    assert lines(800) < 4.2 * lines(200)


UNDER_A_LIMIT = """
import resource, sys, torch, demitasse as dt
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
for prototxt in sys.argv[1:]:
    try:
        print(tuple(dt.load(prototxt.encode()).requires_grad_(False)(torch.zeros(1, 8, 8, 8))["y"].shape))
    except ValueError as error:
        print(str(error).partition(" of memory")[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets one of Linux's limits")
def test_a_huge_pad_gives_its_result_or_a_refusal():
    layers = [
        "Convolution x > y | convolution_param { num_output: 8 kernel_size: 3 pad: 8000 stride: 8000 }",
        "Im2col x > y | convolution_param { kernel_size: 3 pad: 8000 stride: 8000 }",
        "Pooling x > y m | pooling_param { kernel_size: 5000 pad: 4999 stride: 5000 }",
    ]
    printed = python("-c", UNDER_A_LIMIT, *(text(layer, shapes=[(1, 8, 8, 8)]).decode() for layer in layers))
    assert printed.splitlines() == ["(1, 8, 3, 3)", "this input needs about 16.4 GB", "this input needs about 14.4 GB"]


def test_the_padded_copy_of_a_fused_convolution_counts(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    layer = "Convolution x > y | convolution_param { num_output: 1 kernel_size: 3 pad: 250 stride: 250 }"
    with pytest.raises(ValueError, match=r"needs about 2\.0 GB of memory, but 1\.0 GB is free"):
        dt.load(text(layer, shapes=[(1, 1000, 1, 1)]))(torch.zeros(1, 1000, 1, 1))


def test_a_nets_packed_weights_are_freed_with_it():
    net = dt.load(*files("net_residual")).requires_grad_(False)
    net(x := torch.zeros(net.inputs["x"]))
    net(x.requires_grad_())
    packed = [
        weakref.ref(found)
        for found in gc.get_objects()
        if type(found) is torch.Tensor and "packed_copies" in vars(found)
    ]
    gc.disable()
    try:
        before = sum(found() is not None for found in packed)
        weight = weakref.ref(net.layers["a"].weight)
        del net
        assert weight() is None and sum(found() is not None for found in packed) < before
    finally:
        gc.enable()
