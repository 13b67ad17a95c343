"""The Caffe models that the tests run."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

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
    """A prototxt with the inputs x, y and z. A layer is `"Type bottom... > top... | settings"`, named as its first top."""
    lines = [
        f'input: "{name}" input_shape {{ dim: {list(shape)} }}' for name, shape in zip("xyz", shapes, strict=False)
    ]
    for layer in layers:
        wiring, _, settings = layer.partition("|")
        (kind, *bottoms), tops = (side.split() for side in wiring.split(">"))
        lines.append(f'layer {{ name: "{[*tops, kind][0]}" type: "{kind}" bottom: {bottoms} top: {tops} {settings} }}')
    return "\n".join(lines).encode()
