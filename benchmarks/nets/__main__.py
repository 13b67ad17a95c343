"""Times Caffe models beside OpenCV 4, ONNX Runtime and OpenVINO: `python -m benchmarks.nets [NAME ...]`.

It reads the models from `caffe-models` in the folder that DEMITASSE_TEST_DATA names. Nets that are not named keep their
figures.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import openvino
import torch

import demitasse as dt
from benchmarks.nets import tables
from benchmarks.nets.conversion import convert, scores
from benchmarks.nets.models import photograph, through_dnn
from benchmarks.report import machine
from benchmarks.timing import agrees, race
from demitasse import caffe, dnn
from tests.caffe_files import TRAINED

DATA = Path(__file__).parents[1] / "results/nets.json"


def contestants(paths, x, converted=None):
    module, pycaffe, tensor = dt.load(*paths).requires_grad_(False), caffe.Net(*paths, caffe.TEST), torch.from_numpy(x)
    feed = {pycaffe.inputs[0]: x}
    calls = {
        "dnn": through_dnn(dnn.readNetFromCaffe(*paths), x),
        "dt.load": lambda: module(tensor),
        "caffe": lambda: pycaffe.forward(**feed),
        "OpenCV": through_dnn(cv2.dnn.readNetFromCaffe(*paths), x),
    }
    for ours, theirs in zip(calls["dnn"](), calls["OpenCV"](), strict=True):
        assert agrees(*(torch.from_numpy(scores(y)) for y in (ours, theirs))) or not theirs.any()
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
        np.testing.assert_allclose(scores(request.infer([x])[0]), scores(expected), atol=2e-3 * np.abs(expected).max())
    except (RuntimeError, AssertionError):
        return {}
    return {"OpenVINO": lambda: request.infer([x], share_inputs=True, share_outputs=True)}


def _times(name, paths, converted):
    for batch in (1,) if name in TRAINED else (1, 16):
        calls = contestants(paths, x := photograph(name, dt.load(*paths), batch), converted)
        times = race(calls, always=calls, pool=lambda who: who in tables.OURS or who)
        print(name, batch, {who: round(1e3 * seconds, 2) for who, seconds in times.items()}, flush=True)
        yield {"shape": x.shape, **times}


def main(names, folder):
    cv2.setNumThreads(torch.get_num_threads())
    data = json.loads(DATA.read_text()) if DATA.exists() else {"nets": {}}
    data["machine"] = machine("torch", "numba", "opencv-python-headless", "onnxruntime", "openvino")
    with ProcessPoolExecutor(torch.get_num_threads(), multiprocessing.get_context("spawn")) as processes:
        converted = list(processes.map(convert, names, [folder] * len(names)))
    for name, (paths, conversion) in zip(names, converted, strict=True):
        data["nets"][name] = {"conversion": conversion, "times": list(_times(name, paths, folder / f"{name}.onnx"))}
        if name == "alexnet":
            command = sys.executable, "-m", "benchmarks.nets.costs", *paths
            data["costs"] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        DATA.write_text(json.dumps(data, indent=1) + "\n")
    tables.write(data)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1:] or [*tables.CLASSIFIERS, *TRAINED], Path(temporary))
