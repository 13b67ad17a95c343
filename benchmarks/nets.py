"""Times Caffe models beside OpenCV 4, ONNX Runtime and OpenVINO: `python -m benchmarks.nets [NAME ...]`.

It reads the models from `caffe-models` in the folder that DEMITASSE_TEST_DATA names. Nets that are not named keep their
figures.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import openvino
import skimage.data
import torch

import demitasse as dt
from benchmarks import nets_report
from benchmarks.report import machine
from benchmarks.timing import agrees, race
from demitasse import caffe, dnn
from demitasse.net import export
from demitasse.net.layers import linear, normalisation
from tests.caffe_files import PUBLIC, TRAINED, files

DATA = Path(__file__).parent / "results/nets.json"
SIZES = {"retinaface": (320, 320), "wechat_detect": (384, 384), "wechat_sr": (224, 224), "mtcnn_det1": (240, 320)}
IN_OPENCV_5 = """
import sys, cv2, numpy as np
data, net = np.load(sys.argv[2]), cv2.dnn.readNetFromONNX(sys.argv[1])
net.setInput(data["x"])
sys.exit(int(np.abs(net.forward(sys.argv[3]).ravel() - data["y"].ravel()).max() > 2e-3 * np.abs(data["y"]).max()))
"""


def random_weights(name, folder):
    """Such that the activations neither die nor explode, and a detector finds some boxes."""
    torch.manual_seed(0)
    net = dt.load(prototxt := PUBLIC / f"deploy/{name}.prototxt").requires_grad_(False)
    for key, layer in net.layers.items():
        if isinstance(layer, normalisation.BatchNorm):
            layer.variance.fill_(2)
            layer.factor.fill_(1)
        elif isinstance(layer, linear.Convolution | linear.InnerProduct):
            torch.nn.init.kaiming_normal_(layer.weight)
            if key.endswith("mbox_conf"):
                layer.bias[::21] = 3
    net.save(path := folder / f"{name}.caffemodel")
    return str(prototxt), str(path)


def _input(name, net, batch):
    _, channels, *sides = next(iter(net.inputs.values()))
    photo = cv2.dnn.blobFromImage(skimage.data.astronaut(), 1, SIZES.get(name, sides)[::-1], (104, 117, 123), True)
    scale = 1 if name in ("retinaface", "yufacedetectnet_v1") else 1 / 128
    return np.resize(photo[0] * np.float32(scale), (channels, *photo.shape[2:]))[None].repeat(batch, 0)


def _through_dnn(net, x):
    names = net.getUnconnectedOutLayersNames()
    return lambda: (net.setInput(x), net.forward(names))[1]


def contestants(paths, x, converted=None):
    module, pycaffe, tensor = dt.load(*paths).requires_grad_(False), caffe.Net(*paths, caffe.TEST), torch.from_numpy(x)
    feed = {pycaffe.inputs[0]: x}
    calls = {
        "dnn": _through_dnn(dnn.readNetFromCaffe(*paths), x),
        "dt.load": lambda: module(tensor),
        "caffe": lambda: pycaffe.forward(**feed),
        "OpenCV": _through_dnn(cv2.dnn.readNetFromCaffe(*paths), x),
    }
    for ours, theirs in zip(calls["dnn"](), calls["OpenCV"](), strict=True):
        scores = (..., 2) if ours.shape[-1] == 7 else ...  # Boxes of nearly one score come in either order.
        assert agrees(torch.from_numpy(ours[scores]), torch.from_numpy(theirs[scores])) or not theirs.any()
    if converted:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        session = onnxruntime.InferenceSession(converted, options)
        calls["ONNX Runtime"] = lambda: session.run(None, feed)
        calls |= _in_openvino(converted, x, calls["ONNX Runtime"]()[0])
    return calls


def _in_openvino(converted, x, expected):
    """Nothing, where it cannot run the file or gets it wrong."""
    try:
        model = openvino.Core().read_model(converted)
        model.reshape(list(x.shape))
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        request = openvino.compile_model(
            model, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"}
        ).create_infer_request()
        np.testing.assert_allclose(request.infer([x])[0], expected, atol=2e-3 * np.abs(expected).max())
    except (RuntimeError, AssertionError):
        return {}
    return {"OpenVINO": lambda: request.infer([x], share_inputs=True, share_outputs=True)}


def _convert(net, x, path):
    """What came of it."""
    free, _ = export.convert(net, path, [x.shape])
    name, (y, *_) = net.outputs[0], onnxruntime.InferenceSession(path).run(None, {next(iter(net.inputs)): x})
    expected = net(x)[name]
    np.savez(sample := path.with_suffix(".npz"), x=x, y=y)
    environment = {"PYTHONPATH": str(Path(sys.prefix, "opencv5"))}
    done = subprocess.run([sys.executable, "-c", IN_OPENCV_5, path, sample, name], env=environment, capture_output=True)
    difference = ((torch.from_numpy(y) - expected).abs().max() / expected.abs().max()).item()
    return {"free": free, "difference": difference, "opencv5": done.returncode == 0}


def measure(name, folder):
    paths = files(name) if name in TRAINED else random_weights(name, folder)
    net, converted = dt.load(*paths).requires_grad_(False), folder / f"{name}.onnx"
    found = {"conversion": _convert(net, _input(name, net, 1), converted), "times": []}
    for batch in (1,) if name in TRAINED else (1, 16):
        calls = contestants(paths, x := _input(name, net, batch), converted)
        times = race(calls, always=calls, pool=lambda who: who in ("dnn", "dt.load", "caffe") or who)
        found["times"].append({"shape": x.shape, **times})
        print(
            name,
            batch,
            {who: round(1e3 * seconds, 2) for who, seconds in times.items()},
            found["conversion"],
            flush=True,
        )
    return found


def main(names):
    cv2.setNumThreads(torch.get_num_threads())
    data = json.loads(DATA.read_text()) if DATA.exists() else {"nets": {}}
    for name in names or [*nets_report.CLASSIFIERS, *TRAINED, "costs"]:
        with tempfile.TemporaryDirectory() as folder:
            if name == "costs":
                command = sys.executable, "-m", "benchmarks.net_costs", *random_weights("alexnet", Path(folder))
                data["costs"] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            else:
                data["nets"][name] = measure(name, Path(folder))
        data["machine"] = machine("torch", "numba", "opencv-python-headless", "onnxruntime", "openvino")
        DATA.write_text(json.dumps(data, indent=1) + "\n")
    nets_report.write(data)


if __name__ == "__main__":
    main(sys.argv[1:])
