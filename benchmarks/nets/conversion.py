"""Converts a model to ONNX, and checks the result. It runs in a process of its own."""

import subprocess
import sys

import numpy as np
import onnxruntime
import torch

import demitasse as dt
from benchmarks.nets.models import photograph, random_weights
from demitasse.net import export
from tests.caffe_files import TRAINED, files

IN_OPENCV_5 = """
import sys, cv2, numpy as np
data, net = np.load(sys.argv[2]), cv2.dnn.readNetFromONNX(sys.argv[1])
net.setInput(data["x"])
sys.exit(int(np.abs(net.forward(sys.argv[3]).ravel() - data["y"].ravel()).max() > 2e-3 * np.abs(data["y"]).max()))
"""


def scores(y):
    """Of detections, the best scores alone: boxes of nearly one score come in either order."""
    return np.sort(y[..., 2], axis=None)[-5:] if y.shape[-1] == 7 else y


def convert(name, folder):
    """Gives the model's files, and what came of converting it."""
    torch.set_num_threads(1)
    paths, path = files(name) if name in TRAINED else random_weights(name, folder), folder / f"{name}.onnx"
    net = dt.load(*paths).requires_grad_(False)
    x, output = photograph(name, net, 1), net.outputs[0]
    free, _ = export.convert(net, path, [x.shape])
    y, expected = onnxruntime.InferenceSession(path).run([output], {next(iter(net.inputs)): x})[0], net(x)[output]
    np.savez(sample := path.with_suffix(".npz"), x=x, y=y)
    command, environment = (
        (sys.executable, "-c", IN_OPENCV_5, path, sample, output),
        {"PYTHONPATH": f"{sys.prefix}/opencv5"},
    )
    runs = subprocess.run(command, env=environment, capture_output=True).returncode == 0
    difference = float(np.abs(scores(y) - scores(expected.numpy())).max() / expected.abs().max())
    print(name, free, difference, runs, flush=True)
    return paths, {"free": free, "difference": difference, "opencv5": runs}
