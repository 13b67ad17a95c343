"""The Caffe models that the tests run."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from demitasse.net.formats import weights
from demitasse.style.features import vgg

RECORDED = Path(__file__).parent / "data/caffe"
CASES = sorted(path.parent for path in RECORDED.glob("*/case.json"))
PUBLIC = Path(os.environ.get("DEMITASSE_TEST_DATA", "absent")).resolve() / "caffe-models"
TRAINED = [
    *(f"mtcnn_det{n}" for n in range(1, 5)),
    *("retinaface", "ultraface_rfb320", "wechat_detect", "wechat_sr", "yufacedetectnet_v1"),
]
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="DEMITASSE_TEST_DATA names no folder of public models")


def files(name):
    """The prototxt and the weights of a recorded case, or of a trained model."""
    folder = PUBLIC / "trained" / name if name in TRAINED else RECORDED / name
    return str(folder / "net.prototxt"), str(folder / "net.caffemodel")


def notes(folder):
    return json.loads((folder / "case.json").read_text())


def arrays(folder):
    """By the kind of array, and then by its name."""
    found = {
        kind: {} for kind in ("in", "out", "out2", "blob", "param", "param_after", "out_diff", "in_diff", "param_diff")
    }
    with np.load(folder / "data.npz") as data:
        for key, array in data.items():
            found.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = array
    return found


def agree(got, expected, name="", floor=1):
    """Within 1e-4 of the largest value, or of `floor`."""
    got = got.numpy(force=True) if hasattr(got, "numpy") else got
    assert got.shape == expected.shape, name
    magnitudes = np.abs(expected[np.abs(expected) < 1e38])
    np.testing.assert_allclose(got, expected, 0, 1e-4 * max(magnitudes.max(initial=0), floor), err_msg=name)


def text(*layers, shapes=((2, 3, 5, 7),)):
    """A prototxt with inputs x, y, z. A layer is `"Type bottom... > top... | settings"`, named as its first top."""
    lines = [
        f'input: "{name}" input_shape {{ dim: {list(shape)} }}' for name, shape in zip("xyz", shapes, strict=False)
    ]
    for layer in layers:
        wiring, _, settings = layer.partition("|")
        (kind, *bottoms), tops = (side.split() for side in wiring.split(">"))
        lines.append(f'layer {{ name: "{[*tops, kind][0]}" type: "{kind}" bottom: {bottoms} top: {tops} {settings} }}')
    return "\n".join(lines).encode()


def write_vgg16(folder, tensors, input_settings=""):
    """Torchvision's tensors as `vgg.prototxt` and `vgg.caffemodel`, with VGG's names for the layers."""
    lines, bottom = [f'layer {{ name: "data" type: "Input" top: "data" {input_settings} }}'], "data"
    for name, _, shape in vgg.convolutions("vgg16"):
        top = name.replace("relu", "conv")
        if name.endswith("_1") and bottom != "data":
            pooling = "pooling_param { kernel_size: 2 stride: 2 }"
            lines.append(f'layer {{ name: "p{top}" type: "Pooling" bottom: "{bottom}" top: "p{top}" {pooling} }}')
            bottom = f"p{top}"
        settings = f"convolution_param {{ num_output: {shape[0]} kernel_size: 3 pad: 1 }}"
        lines.append(f'layer {{ name: "{top}" type: "Convolution" bottom: "{bottom}" top: "{top}" {settings} }}')
        lines.append(f'layer {{ name: "{name}" type: "ReLU" bottom: "{top}" top: "{top}" }}')
        bottom = top
    (folder / "vgg.prototxt").write_text("\n".join(lines))
    stored = [
        weights.Stored(name.replace("relu", "conv"), [tensors[f"{key}.{kind}"].numpy() for kind in ("weight", "bias")])
        for name, key, _ in vgg.convolutions("vgg16")
    ]
    weights.write(folder / "vgg.caffemodel", stored)
    return folder / "vgg.prototxt"


def small_ssd(settings="keep_top_k: 20 background_label_id: 0"):
    """A detector of three classes with random weights, for pictures of any size."""
    random = 'kernel_size: 3 stride: 4 weight_filler { type: "gaussian" std: 0.3 }'
    nms = "nms_param { nms_threshold: 0.4 top_k: 50 } confidence_threshold: 0.4"
    nms += " share_location: true code_type: CENTER_SIZE"
    priors = "min_size: 9 max_size: 20 aspect_ratio: 2 variance: 0.1 clip: false"
    return text(
        f"Convolution x > a | convolution_param {{ num_output: 16 {random} }}",
        f"Convolution x > b | convolution_param {{ num_output: 12 {random} }}",
        *(f"Permute {name} > p{name} | permute_param {{ order: [0, 2, 3, 1] }}" for name in "ab"),
        "Flatten pa > offsets",
        "Reshape pb > rows | reshape_param { shape { dim: [0, -1, 3] } }",
        "Softmax rows > shares | softmax_param { axis: 2 }",
        "Flatten shares > scores",
        f"PriorBox a x > priors | prior_box_param {{ {priors} }}",
        f"DetectionOutput offsets scores priors > boxes | detection_output_param {{ num_classes: 3 {nms} {settings} }}",
        shapes=[(1, 3, 27, 35)],
    )


XAVIER = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" }'


def convolution(wiring, outputs, kernel=3, more=""):
    window = f"num_output: {outputs} kernel_size: {kernel} pad: {kernel // 2}"
    return f"Convolution {wiring} | convolution_param {{ {window} {more} {XAVIER} }}"
