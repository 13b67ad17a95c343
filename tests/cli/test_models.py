"""`inspect`, `run`, `time` and `convert`; and the five layers in ONNX."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import skimage.data
import torch
from PIL import Image

import demitasse as dt
from demitasse import cli
from demitasse.net import export
from demitasse.net.layers.normalisation import LRN
from tests.caffe_files import agree, files, needs_public, small_ssd, text
from tests.net.fusion import test_int16
from tests.processes import python


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["demitasse", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return err if status else out

    return run


def test_inspect_counts_parameters_and_flops(command):
    rows = [line.split() for line in command("inspect", *files("format_v1"), "--shape", "1,3,5,7").splitlines()]
    assert ["conv", "Convolution", "1×5×5×7", "140", "9,450"] in rows and rows[-1] == ["total", "295", "9,750"]


def test_inspect_shows_what_lr_mult_froze(command):
    Path("net.prototxt").write_bytes(text("Scale x > a | param { lr_mult: 0 }", "Scale a > b"))
    printed = command("inspect", "net.prototxt")
    assert "Scale (frozen: weight)" in printed and printed.count("frozen") == 1


NAMES = "tabby cat\r\ngolden retriever\r\ncafé au lait\r\nsports car\r\n"


@pytest.mark.parametrize(
    ("labels", "status", "words"),
    [
        ((NAMES + "\r\n").encode("utf-8-sig"), 0, "0.9996  café au lait\n"),
        (NAMES.replace("tabby cat", "tabby\u2028cat").encode(), 0, "0.9996  café au lait\n"),
        (NAMES.replace(" ", "\xa0").encode(), 0, "0.9996  café au lait\n"),
        (b"", 1, "have 0 lines"),
        *((NAMES.encode(encoding), 1, "are not UTF-8") for encoding in ("utf-16", "cp1252")),
        (NAMES.replace("é", "e").encode("utf-16-le"), 1, "are not UTF-8"),
        (f"background\n{NAMES}".encode(), 1, "have 5 lines, but the net has 4 classes"),
        (NAMES.partition("\n")[2].encode(), 1, "have 3 lines, but the net has 4 classes"),
    ],
)
def test_labels_are_the_right_ones_or_are_refused(command, labels, status, words):
    Path("net.prototxt").write_bytes(text("Softmax x > p", shapes=[(1, 4)]))
    Path("labels.txt").write_bytes(labels)
    np.save("x.npy", np.array([[0, 0, 9, 0]], np.float32))
    assert words in command("run", "net.prototxt", "-i", "x.npy", "--labels", "labels.txt", "--top", 1, status=status)


def test_an_output_of_ascii_alone_gets_escapes():
    printed = python("-m", "demitasse", "inspect", files("format_v1")[0], PYTHONIOENCODING="ascii")
    assert "\\xd7" in printed


def test_a_detectors_labels_need_a_line_for_the_background(command):
    Path("ssd.prototxt").write_bytes(small_ssd())
    Path("labels.txt").write_text("cat\ndog\n")
    np.save("x.npy", np.zeros((3, 27, 35), np.float32))
    assert "2 lines, but the net has 3" in command(
        "run", "ssd.prototxt", "-i", "x.npy", "--labels", "labels.txt", status=1
    )


@pytest.mark.parametrize("bug", [TypeError, ValueError, IndexError, RuntimeError])
def test_a_bug_of_ours_is_not_shown_as_a_mistake(command, bug):
    with mock.patch.object(LRN, "shapes", side_effect=bug("ours")), pytest.raises(Exception, match="ours"):
        command("inspect", *files("format_v1"))


def test_time_has_a_forward_and_a_backward_for_each_layer(command):
    rows = [line.split() for line in command("time", *files("format_v1"), "--iterations", 1).splitlines()]
    assert [row[0] for row in rows[1:8]] == ["conv", "relu", "norm", "pool", "fc", "drop", "prob"]
    assert all(float(cell) > 0 for row in rows[1:8] for cell in row[2:4]) and len(rows[1]) == 4


def test_run_and_time_take_a_precision(command):
    Path("net.prototxt").write_bytes(test_int16.PROTOTXT)
    dt.load("net.prototxt").save("net.caffemodel")
    np.save("x.npy", test_int16.X)
    command("run", "net.prototxt", "net.caffemodel", "-i", "x.npy", "--precision", "int16", "-o", "out.npz")
    rounded, exact = (
        test_int16.run(dt.load("net.prototxt", "net.caffemodel", precision=p)) for p in ("int16", "float32")
    )
    assert np.array_equal(np.load("out.npz")["y"], rounded) and not torch.equal(rounded, exact)
    assert "the whole net" in command("time", "net.prototxt", "--precision", "int16", "--iterations", 1)
    assert "int8" in command("time", "net.prototxt", "--precision", "int8", status=2)


@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_run_lists_classes_and_saves_blobs(command, order):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    Path("labels.txt").write_text("a\nb\nc\nd\ne\n", "utf-8-sig", newline="\r\n")
    x = (pixels[..., :: 1 if order == "rgb" else -1] - [10, 20, 30]).transpose(2, 0, 1)[None] / 100
    expected = dt.load(*files("format_v1"))(x)["prob"].detach().numpy()
    options = "--mean", "10, 20,30", "--scale", 0.01, "--order", order, "--labels", "labels.txt", "--top", 1
    printed = command("run", *files("format_v1"), "-i", "in.png", *options, "-o", "out.npz")
    assert f"{expected.max():.4f}  {'abcde'[expected.argmax()]}\nSaved" in printed
    agree(np.load("out.npz")["prob"], expected)
    np.save("x.npy", x[0])
    command("run", *files("format_v1"), "-i", "x.npy", "-i", "x.npy", "-o", "out.npz")
    agree(np.load("out.npz")["1/prob"], expected)


@needs_public
def test_run_draws_boxes(command):
    Image.fromarray(skimage.data.astronaut()).save("in.png")
    printed = command(
        "run", *files("retinaface"), "-i", "in.png", "--mean", "104,117,123", "--size", 192, "-o", "out.png"
    )
    assert "1 box" in printed and Image.open("out.png").getpixel((174, 120)) == (0, 255, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run", *files("format_v1"), "-i", "absent.png"), "'absent.png' cannot be opened"),
        (("run", *files("format_v1"), "-i", "a.npy", "--mean", "grey"), "--mean must be numbers"),
        (("run", *files("format_v1"), "-i", "a.png", "-o", "b.png"), "a net with DetectionOutput"),
        (("inspect", *files("format_v1")[::-1]), "swapped"),
        (("inspect", *files("format_v1"), "--shape", "big"), "--shape must be whole numbers"),
        (("convert", *files("format_v1"), "-o", "net.pb"), "must end in one of .onnx, .pt2"),
    ],
)
def test_a_mistake_is_one_line(command, arguments, words):
    assert words in (error := command(*arguments, status=1)) and error.count("\n") == 1


@pytest.mark.slow
def test_a_detector_converts_with_its_boxes_for_any_batch_and_size(command):
    torch.manual_seed(0)
    Path("ssd.prototxt").write_bytes(small_ssd())
    (net := dt.load("ssd.prototxt")).save("ssd.caffemodel")
    assert "free batch, height, width" in command("convert", "ssd.prototxt", "ssd.caffemodel", "-o", "ssd.onnx")
    session = onnxruntime.InferenceSession("ssd.onnx")
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    for x in torch.randn(4, 3, 50, 19), torch.zeros(1, 3, 12, 12):
        agree(session.run(["boxes"], {"x": x.numpy()})[0], net(x)["boxes"].numpy())


def test_a_program_holds_none_of_our_operators(command):
    assert "free batch)" in command("convert", *files("format_v1"), "-o", "net.pt2")
    program, x = torch.export.load("net.pt2"), torch.randn(5, 3, 5, 7)
    assert not any("demitasse" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(x)[0], dt.load(*files("format_v1"))(x)["prob"])


def test_an_export_that_differs_is_not_written(tmp_path):
    class Moody(dt.Layer):
        def forward(self, x):
            return x + torch.compiler.is_exporting()

    dt.register_layer("Moody")(Moody)
    with pytest.raises(ValueError, match="its output 'y' differs"):
        export.convert(dt.load(text("Moody x > y", shapes=[()])), tmp_path / "net.pt2", [()])
    assert not list(tmp_path.iterdir())


def test_the_five_layers_export_to_onnx_from_any_model():
    class Model(torch.nn.Module):
        def forward(self, x):
            normalised = dt.data_normalize(x, ["center", "stdev", "range", "additive"])
            return (
                dt.lrn(x, 4),
                dt.lrn(x, 3, region="within_channel"),
                dt.mvn(x),
                dt.gram(x),
                dt.tv_loss(x, 1.5),
                normalised,
            )

    x = torch.randn(2, 5, 6, 7, generator=torch.Generator().manual_seed(0))
    session = onnxruntime.InferenceSession(torch.onnx.export(Model().eval(), (x,)).model_proto.SerializeToString())
    for got, expected in zip(session.run(None, {"x": x.numpy()}), Model()(x), strict=True):
        agree(got, expected.numpy())
