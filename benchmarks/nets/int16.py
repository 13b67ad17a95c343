"""Nets in int16, beside float32 and OpenVINO as it comes: `python -m benchmarks.nets.int16`."""

import json
import tempfile
from pathlib import Path

import cv2
import openvino
import torch

import demitasse as dt
from benchmarks.nets.conversion import convert
from benchmarks.nets.models import photograph, through_dnn
from benchmarks.report import duration, fill, machine, mean, table
from benchmarks.timing import race, threads

DATA = Path(__file__).parents[1] / "results/int16.json"
LOGITS = {"googlenet": "loss3/classifier", "resnet50": "fc1000", "squeezenet_v1_1": "pool10"}
OTHERS = "float32", "OpenVINO"


def _measure(name, folder):
    with threads(1):  # As it would leave them.
        paths, _ = convert(name, folder)
    x = photograph(name, dt.load(*paths), 1)
    nets = {kind: dt.dnn.readNetFromCaffe(*paths) for kind in ("int16", "float32")}
    nets["int16"].setPreferableTarget(cv2.dnn.DNN_TARGET_CPU_FP16)
    model = openvino.Core().read_model(folder / f"{name}.onnx")
    model.reshape(list(x.shape))
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    calls = {kind: through_dnn(net, x) for kind, net in nets.items()}
    calls["OpenVINO"] = lambda: request.infer([x], share_inputs=True, share_outputs=True)
    rounds = [race(calls, always=calls, pool=lambda who: who in nets) for _ in range(3)]
    rounded, exact = (net.forward(LOGITS[name]) for net in nets.values())
    error = float(abs(rounded - exact).max() / abs(exact).max())
    return {"net": name, "error": error, **{who: min(times[who] for times in rounds) for who in calls}}


def write(data):
    rows = [
        [
            *(row["net"], duration(row["int16"])),
            *(f"{duration(row[who])} ({row[who] / row['int16']:.2f}×)" for who in OTHERS),
            f"{row['error']:.2%}",
        ]
        for row in data["nets"]
    ]
    overall = [
        "**mean**",
        "",
        *(f"**{mean([row[who] / row['int16'] for row in data['nets']])}**" for who in OTHERS),
        "",
    ]
    header = ["net", "int16", *OTHERS, "the logits' error, of the largest"]
    fill("caffe-speed.md", int16=f"{data['machine']}\n\n{table(header, [*rows, overall])}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        nets = [_measure(name, Path(folder)) for name in LOGITS]
    data = {"machine": machine("torch", "numba", "openvino"), "nets": nets}
    DATA.write_text(json.dumps(data, indent=1) + "\n")
    write(data)
