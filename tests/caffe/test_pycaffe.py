"""pycaffe's interface."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf import text_format
from PIL import Image

import demitasse as dt
from demitasse import caffe
from demitasse.style.features import weights
from tests.caffe_files import RECORDED, agree, arrays, files, text, write_vgg16

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(2, 3, 5, 7)).astype(np.float32)


@pytest.fixture
def net():
    return caffe.Net(*files("format_v1"), caffe.TEST)


def expected(x, blob="prob"):
    return dt.load(*files("format_v1"))(x, outputs=blob)[blob].detach().numpy()


def test_views_stay_live_and_unread_blobs_are_those_of_the_last_forward(net):
    data, prob = net.blobs["x"].data, net.forward(x=X)["prob"]
    data[...] = -X
    net.params["conv"][0].data[...] *= -1
    agree(net.blobs["norm"].data, expected(X, "norm"))
    net.blobs["x"].data[0] = X[1]
    net.params["conv"][0].data[...] *= -1
    net.forward()
    agree(prob, expected(np.stack([X[1], -X[1]])))


def test_an_input_given_to_forward_is_copied_and_stays_in_its_blob(net):
    net.forward(x=(x := X.copy()))
    x[...] = 0
    net.blobs["x"].reshape(2, 3, 7, 5)
    agree(net.blobs["x"].data, X.reshape(2, 3, 7, 5))
    net.blobs["x"].data[...] = 0
    agree(net.blobs["norm"].data, expected(X, "norm"))


def test_a_range_of_layers_reads_what_was_written_to_its_bottoms(net):
    assert net.forward(x=X, end="conv")["conv"].min() < 0
    net.blobs["pool"].data[...] = expected(-X, "pool")
    agree(net.forward(start="fc")["prob"], expected(-X))


def test_reshaping_takes_effect_without_net_reshape(net):
    net.blobs["x"].reshape(1, 3, 9, 4)
    assert net.forward(end="norm")["norm"].shape == (1, 5, 9, 4) and net.blobs["conv"].width == 4
    net.blobs["x"].reshape(6, 3, 5, 7)
    net.reshape()
    assert net.blobs["prob"].data.shape == (6, 5)


def test_a_backward_from_an_inner_layer_and_diffs_that_add_up(net):
    x, module = torch.tensor(X, requires_grad=True), dt.load(*files("format_v1"))
    (module(x, outputs="norm")["norm"].square().sum() / 2).backward()
    for calls in (1, 2):
        net.forward(x=X, end="norm")
        net.blobs["norm"].diff[...] = net.blobs["norm"].data
        agree(net.backward(start="norm")["x"], x.grad.numpy())
        agree(net.params["conv"][0].diff, calls * module.layers["conv"].weight.grad.numpy())
    net.clear_param_diffs()
    assert not net.params["conv"][0].diff.any()


def test_dropouts_backward_has_the_forwards_mask():
    net = caffe.Net(text("Dropout x > y"), caffe.TRAIN)
    y = net.forward(x=np.ones_like(X))["y"]
    assert 0.3 < (y == 0).mean() < 0.7 and (net.backward(y=np.ones_like(X))["x"] == y).all()


def test_forward_all_takes_any_number_of_samples(net):
    x = np.concatenate([X, -X, 2 * X[:1]])
    results = net.forward_all(["pool"], x=x)
    agree(results["prob"], expected(x))
    agree(results["pool"], expected(x, "pool"))


def test_surgery_is_saved_and_copied(net, tmp_path):
    net.params["fc"][1].data[...] = 7
    net.save(str(tmp_path / "new.caffemodel"))
    other = caffe.Net(files("format_v1")[0], caffe.TEST)
    bias = other.params["fc"][1].data
    other.copy_from(str(tmp_path / "new.caffemodel"))
    assert (bias == 7).all()
    agree(other.forward(x=X)["prob"], net.forward(x=X)["prob"])
    fresh = caffe.Net(*files("format_v1"), caffe.TEST)
    fresh.forward(x=X)
    net.params["conv"][0].data[...] *= 2
    net.save(str(tmp_path / "new.caffemodel"))
    fresh.copy_from(str(tmp_path / "new.caffemodel"))
    agree(fresh.blobs["norm"].data, expected(X, "norm"))
    agree(fresh.forward()["prob"], net.forward()["prob"])
    with pytest.warns(UserWarning, match="no weights for the layers 'conv', 'fc'"):
        other.copy_from(files("prelu")[1])


def test_the_transformer_gives_caffes_input_and_back():
    folder = RECORDED / "format_mean_binaryproto"
    data, blob = arrays(folder), caffe.proto.caffe_pb2.BlobProto.FromString((folder / "mean.binaryproto").read_bytes())
    transformer = caffe.io.Transformer({"x": data["in"]["x"].shape})
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_channel_swap("x", (2, 1, 0))
    transformer.set_raw_scale("x", 255)
    transformer.set_mean("x", caffe.io.blobproto_to_array(blob)[0])
    transformer.set_input_scale("x", 0.02)
    agree(transformer.preprocess("x", data["extra"]["image"])[None], data["in"]["x"])
    agree(transformer.deprocess("x", data["in"]["x"]), data["extra"]["image"])
    agree(caffe.io.blobproto_to_array(caffe.io.array_to_blobproto(X)), X)


def test_a_classifier_averages_ten_crops(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    classifier = caffe.Classifier(*files("format_v1"), image_dims=(7, 9), mean=np.ones(3), raw_scale=2)
    image, x = caffe.io.load_image(tmp_path / "in.png"), pixels.transpose(2, 0, 1) / 127.5 - 1
    crops = np.array([x[:, i : i + 5, j : j + 7] for i, j in ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2))])
    agree(classifier.predict([image], oversample=False), expected(crops[:1]))
    agree(classifier.predict([image])[0], expected(np.concatenate([crops, crops[..., ::-1]])).mean(0))


def test_a_prototxt_is_edited_through_the_messages():
    message = text_format.Merge(Path(files("prelu")[0]).read_text(), caffe.io.caffe_pb2.NetParameter())
    message.layer.add(name="more", type="TanH", bottom=["y"], top=["z"])
    assert caffe.Net(str(message).encode(), caffe.TEST).outputs == ["z"]


def test_a_python_layer_that_the_program_defined():
    class Times(caffe.Layer):
        def setup(self, bottom, top):
            self.factor = float(self.param_str)

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].data.shape)

        def forward(self, bottom, top):
            top[0].data[...] = self.factor * bottom[0].data

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = self.factor * top[0].diff

    layer = "Python x > y | python_param { module: 'test_pycaffe' layer: 'Times' param_str: '3' }"
    net = caffe.Net(text(layer), caffe.TEST)
    agree(net.forward(x=X)["y"], 3 * X)
    agree(net.backward(y=X)["x"], 3 * X)


def test_what_is_not_supported_says_so(net):
    for owner, name, words in (
        (caffe, "SGDSolver", "torch.optim"),
        (caffe, "NetSpec", "not supported"),
        (net, "share_with", "not supported"),
    ):
        with pytest.raises(AttributeError, match=words):
            getattr(owner, name)


@pytest.mark.slow
def test_the_example_dreams(tmp_path):
    tensors = weights.load("vgg16")
    tensors["features.0.weight"] = tensors["features.0.weight"].flip(1) / 58
    prototxt = write_vgg16(tmp_path, tensors, "input_param { shape { dim: [1, 3, 32, 32] } }")
    Image.open(ROOT / "examples/coffee.png").resize((48, 32)).save(tmp_path / "in.png")
    arguments = prototxt, "vgg.caffemodel", "relu3_1", "in.png", "out.png"
    subprocess.run([sys.executable, ROOT / "examples/deepdream.py", *arguments], cwd=tmp_path, check=True)
    net = dt.load(prototxt, tmp_path / "vgg.caffemodel")
    inputs = (
        255 * caffe.io.load_image(tmp_path / name).transpose(2, 0, 1)[None, ::-1] - 115
        for name in ("in.png", "out.png")
    )
    before, after = (net(x, outputs="conv3_1")["conv3_1"].norm() for x in inputs)
    assert after > 1.5 * before
