"""A step of style transfer with other options, against one with the defaults."""

import time

import numpy as np

import demitasse as dt
from benchmarks.nets.models import random_weights
from benchmarks.style.runs import PICTURES
from benchmarks.timing import threads
from demitasse.style.features import weights
from tests.caffe_files import write_vgg16

SIZE = 397
GOOGLENET = {
    "content_layers": "inception_3b/output",
    "style_layers": "conv1/7x7_s2,conv2/3x3,inception_3a/output,inception_4a/output",
}


def _step(content=PICTURES[0], style=PICTURES[1], steps=6, **options):
    clock = []
    dt.stylize(content, style, SIZE, steps, 1, on_step=lambda _: clock.append(time.perf_counter()), **options)
    return float(np.diff(clock).min())


def rows(folder):
    left, two = np.tile(np.arange(600) < 250, (400, 1)), PICTURES[::-1]
    cases = {
        "`neighbors`": {"method": "neighbors"},
        "a protected part": {"protect": left},
        "a light touch": {"style_weight": 5},
        "seamless": {"seamless": True},
        "a blend": {"style": two},
        "one mask": {"mask": left},
        "a mask for each of two styles": {"style": two, "mask": [left, ~left]},
        "two masks that overlap everywhere": {"style": two, "mask": [left * 0.5 + 0.25, 0.75 - left * 0.5]},
        "average pooling": {"pooling": "average"},
        "the colours kept": {"colors": "keep"},
        "the last layer of each block": {"style_layers": "relu1_2,relu2_2,relu3_3,relu4_3"},
        "float32": {"precision": "float32"},
        "bfloat16": {"precision": "bfloat16", "steps": 2},
        "a frame after each step": {"output": folder / "frame.png", "save_every": 1},
        "VGG-16 as a Caffe model": {
            "backbone": write_vgg16(folder, weights.load("vgg16")),
            "preprocess": "torchvision",
        },
    }
    for title, options in cases.items():
        yield title, _step(**options), "the defaults", _step()
    with threads(1):
        alone = _step()
    yield "one thread", alone, "twice the time on two", 2 * _step()
    prototxt, caffemodel = random_weights("googlenet", folder)
    options = GOOGLENET | {"backbone": prototxt, "backbone_weights": caffemodel}
    with dt.use_backend("reference"):
        plain = _step(**options)
    yield "GoogLeNet as the backbone", _step(**options), "plain PyTorch", plain
