"""OpenCV's interface, beside OpenCV 4."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data

import demitasse as dt
from demitasse import dnn
from tests.caffe_files import agree, files, needs_public, text

ROOT = Path(__file__).parents[2]
PHOTO = np.ascontiguousarray(skimage.data.astronaut()[..., ::-1])
X = np.random.default_rng(0).normal(size=(2, 3, 5, 7)).astype(np.float32)


def both(prototxt, weights=""):
    return [module.readNetFromCaffe(str(prototxt), str(weights)) for module in (dnn, cv2.dnn)]


def forward(nets, x, *names):
    for net in nets:
        net.setInput(x)
    return [net.forward(*names) for net in nets]


def code_in_a_photograph():
    code = cv2.resize(cv2.QRCodeEncoder.create().encode("demitasse"), None, fx=6, fy=6, interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(PHOTO, cv2.COLOR_BGR2GRAY)
    grey[300 : 300 + len(code), 40 : 40 + len(code)] = code
    return cv2.dnn.blobFromImage(grey, 1 / 255, (384, 384))


@needs_public
@pytest.mark.parametrize("name", ["retinaface", "yufacedetectnet_v1", "wechat_detect"])
def test_a_detector_finds_opencvs_boxes_and_forgets_them(name):
    nets = both(*files(name))
    x = code_in_a_photograph() if name == "wechat_detect" else dnn.blobFromImage(PHOTO, 1, (256, 224), (104, 117, 123))
    ours, theirs = forward(nets, x)
    agree(ours, theirs)
    assert ours[0, 0, 0, 2] > 0.5 and nets[0].getLayerNames() == nets[1].getLayerNames()
    assert forward(nets[:1], np.full_like(x, x.mean()))[0][..., 2].max() < 0.5
    agree(ours, theirs)


@needs_public
def test_a_detector_without_its_own_boxes_gives_opencvs_scores():
    nets = both(*files("ultraface_rfb320"))
    names = nets[0].getUnconnectedOutLayersNames()
    assert names == nets[1].getUnconnectedOutLayersNames()
    for ours, theirs in zip(
        *forward(nets, dnn.blobFromImage(PHOTO, 1 / 128, (320, 240), (127,) * 3, True), names), strict=True
    ):
        agree(ours, theirs)


@needs_public
def test_the_example_finds_the_face(tmp_path):
    cv2.imwrite(str(tmp_path / "in.png"), PHOTO)
    command = sys.executable, ROOT / "examples/detect_faces.py", *files("yufacedetectnet_v1"), "in.png", "out.png"
    (line,) = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout.splitlines()
    np.testing.assert_allclose(list(map(float, line.split()[1:])), [176, 68, 275, 172], atol=20)
    assert (cv2.imread(str(tmp_path / "out.png")) != PHOTO).any()


def test_names_ids_and_layers_are_opencvs():
    nets = both(*files("format_v1"))
    for question in (
        lambda net: net.getLayerNames(),
        lambda net: (net.getLayerId("norm"), net.getLayerId("absent"), net.empty()),
        lambda net: (net.getUnconnectedOutLayers().tolist(), net.getUnconnectedOutLayersNames()),
        lambda net: [blob.ravel().tolist() for blob in net.getLayer(1).blobs],
    ):
        assert question(nets[0]) == question(nets[1])
    agree(*forward(nets, X, "conv"))
    assert forward(nets, X, "conv")[0].min() < 0 <= forward(nets, X, "relu")[0].min()
    for net in nets:
        net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(dnn.DNN_TARGET_CPU)
        net.setInput(X, "x", 0.5, (1, 2, 3))
    start = cv2.getTickCount()
    agree(*(net.forward() for net in nets))
    elapsed = cv2.getTickCount() - start
    total, each = nets[0].getPerfProfile()
    assert each.shape == nets[1].getPerfProfile()[1].shape and 0 < each.max() <= total <= elapsed


def test_files_come_in_either_order_or_as_buffers():
    prototxt, weights = files("format_v1")
    buffers = Path(prototxt).read_bytes(), np.fromfile(weights, np.uint8)
    nets = [dnn.readNet(prototxt, weights), dnn.readNet(weights, prototxt), dnn.readNetFromCaffe(*buffers)]
    for y in forward([*nets, dnn.readNet("caffe", *buffers[::-1])], X):
        agree(y, forward(both(prototxt, weights), X)[1])
    with pytest.raises(cv2.error, match="ONNX"):
        dnn.readNet("absent.onnx")
    with pytest.raises(AttributeError, match="enableWinograd is not supported"):
        nets[0].enableWinograd(False)


def test_colourisation_assigns_the_blobs_that_the_file_lacks(tmp_path):
    first = 'Convolution x > a | convolution_param { num_output: 13 kernel_size: 1 weight_filler { type: "msra" } }'
    rest = "Scale a > rh", "Softmax rh > p", "Convolution p > ab | convolution_param { num_output: 2 kernel_size: 1 }"
    dt.load(text(first)).save(tmp_path / "net.caffemodel")
    (tmp_path / "net.prototxt").write_bytes(text(first, *rest, "Silence ab >"))
    nets = both(tmp_path / "net.prototxt", tmp_path / "net.caffemodel")
    with pytest.raises(ValueError, match="no weights for the layers 'rh', 'ab'"):
        forward(nets, X)
    for net in nets:
        net.getLayer(net.getLayerId("ab")).blobs = [X.ravel()[:26].reshape(2, 13, 1, 1)]
        net.getLayer(net.getLayerId("rh")).blobs = [np.full((1, 13), 2.606, np.float32)]
    agree(*forward(nets, X))


HED = """
import sys, cv2, numpy as np
if sys.argv[1] == "ours":
    import demitasse
    demitasse.install()
    import caffe.io
    from caffe.proto import caffe_pb2
    assert caffe.Net is demitasse.caffe.Net and caffe.io.caffe_pb2 is caffe_pb2

class Centred:
    def __init__(self, params, blobs): pass
    def getMemoryShapes(self, inputs): return [[*inputs[0][:2], *inputs[1][2:]]]
    def forward(self, inputs): return [np.ascontiguousarray(inputs[0][:, :, 1:-1, 1:-1])]

net = cv2.dnn.readNetFromCaffe("net.prototxt")
cv2.dnn_registerLayer("Crop", Centred)
net.setInput(cv2.dnn.blobFromImage(np.arange(20, dtype=np.float32).reshape(4, 5)))
print(cv2.__version__[0], net.forward().ravel().tolist())
"""
OPENCV_5 = Path(sys.prefix, "opencv5")  # `make test` puts it there.


@pytest.mark.parametrize(
    ("who", "version"),
    [
        ("theirs", 4),
        ("ours", 4),
        pytest.param("ours", 5, marks=pytest.mark.skipif(not OPENCV_5.exists(), reason="no OpenCV 5")),
    ],
)
def test_an_unchanged_program_replaces_crop_after_loading(who, version, tmp_path):
    pooling = "Pooling x > small | pooling_param { kernel_size: 3 }"
    (tmp_path / "net.prototxt").write_bytes(text(pooling, "Crop x small > a", shapes=[(1, 1, 4, 5)]))
    environment = os.environ | ({"PYTHONPATH": str(OPENCV_5)} if version == 5 else {})
    done = subprocess.run(
        [sys.executable, "-c", HED, who], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == f"{version} [6.0, 7.0, 8.0, 11.0, 12.0, 13.0]", done.stderr


def test_saved_weights_read_back_equal_here_and_in_opencv(tmp_path):
    prototxt, weights = files("net_residual")
    net = dt.load(prototxt, weights)
    net.save(tmp_path / "saved.caffemodel")
    for reader in both(prototxt, tmp_path / "saved.caffemodel"):
        for name, layer in net.layers.items():
            saved = [blob.ravel().tolist() for blob in reader.getLayer(name).blobs] if layer.declared else []
            assert saved == [x.flatten().tolist() for x in layer.tensors()]
