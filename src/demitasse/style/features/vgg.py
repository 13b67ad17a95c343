"""VGG-16 and VGG-19, as graphs of Caffe's layers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.net import loading
from demitasse.net.formats.definition import Definition, Entry
from demitasse.net.formats.schema import MESSAGES
from demitasse.net.formats.weights import Stored
from demitasse.style.features.backbone import PREPROCESSING, Source

USUAL_LAST = "relu5_1"
_BLOCKS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}  # Convolutions before each pooling.
_WIDTHS = 64, 128, 256, 512, 512


def convolutions(net: str, last: str = USUAL_LAST) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """The name of each one's ReLU, as far as `last`; its key in torchvision's files; and its weights' shape."""
    index, inputs = 0, 3
    for block, (count, outputs) in enumerate(zip(_BLOCKS[net], _WIDTHS, strict=True), 1):
        for name in (f"relu{block}_{n}" for n in range(1, count + 1)):
            if name <= last:
                yield name, f"features.{index}", (outputs, inputs, 3, 3)
            index, inputs = index + 2, outputs
        index += 1


def _checked(tensors: dict[str, Tensor], key: str, shape: tuple[int, ...], file: object) -> Tensor:
    tensor = tensors.get(key)
    if not isinstance(tensor, Tensor) or tensor.shape != shape:
        raise InputError(f"the backbone {str(file)!r} is not a VGG-16 or VGG-19: it has no {key} of shape {shape}")
    return tensor.detach().to("cpu", torch.float32)


def _entries(net: str, pooling: str, last: str) -> Iterator[Entry]:
    def entry(name: str, kind: str, bottom: str, **settings: Any) -> Entry:
        return Entry(MESSAGES["LayerParameter"](name=name, type=kind, bottom=[bottom], top=[name], **settings))

    halving = {"pool": "MAX" if pooling == "max" else "AVE", "kernel_size": 2, "stride": 2, "round_mode": "FLOOR"}
    yield Entry(MESSAGES["LayerParameter"](name="data", type="Input", top=["data"]))
    bottom = "data"
    for relu, _, shape in convolutions(net, last):
        if relu.endswith("_1") and bottom != "data":
            yield entry(f"pool{bottom[4]}", "Pooling", bottom, pooling_param=halving)
            bottom = f"pool{bottom[4]}"
        name, window = relu.replace("relu", "conv"), {"num_output": shape[0], "kernel_size": [3], "pad": [1]}
        yield entry(name, "Convolution", bottom, convolution_param=window)
        yield entry(relu, "ReLU", name)
        bottom = relu


def source(
    tensors: dict[str, Tensor], preprocess: str | None, file: object = "", pooling: str = "max", last: str = USUAL_LAST
) -> Source:
    """As far as the layer `last`. `tensors` have torchvision's names, and errors say that they come from `file`."""
    preprocessing = PREPROCESSING[preprocess or "torchvision"]
    name, stored = "vgg19" if "features.16.weight" in tensors else "vgg16", list[Stored]()
    for relu, key, shape in convolutions(name, last):
        weight = _checked(tensors, f"{key}.weight", shape, file)
        bias = _checked(tensors, f"{key}.bias", shape[:1], file)
        weight = weight.flip(1) if preprocessing.is_bgr and not stored else weight
        weight = weight.contiguous(memory_format=torch.channels_last)
        stored.append(Stored(relu.replace("relu", "conv"), [weight.numpy(), bias.numpy()]))
    described = f"the backbone {str(file)!r}"
    net = loading.assemble(
        Definition(name, described, list(_entries(name, pooling, last)), False, False), stored, described
    )
    values = {relu: net.graph.blobs[relu] for relu, *_ in convolutions(name, last)}
    hint = "its layers are " + ", ".join(relu for relu, *_ in convolutions(name, "~"))
    # The fingerprint is of the tensors that any choice of layers loads.
    return Source(net, values, hint, described, preprocessing, False, 2 * len(list(convolutions(name))))
