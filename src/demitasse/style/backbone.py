"""The network whose features define content and style."""

import copy
from collections.abc import Collection, Iterator
from itertools import zip_longest

import torch
from torch import Tensor

from demitasse.backends.filters import Filters, Fused
from demitasse.ops.convolution import convolve, convolve_twice
from demitasse.ops.data_normalize import data_normalize

_BLOCKS = {"vgg16": (2, 2, 3, 3), "vgg19": (2, 2, 4, 4)}  # Convolutions before each pooling.
_WIDTHS = 64, 128, 256, 512, 512
# The mean and deviation of RGB in [0, 1]. Caffe's nets take 0 to 255, less the mean.
_NORMALISATION = {
    "torchvision": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "caffe": ((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,)),
}


def convolutions(net: str) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """The name of each one's ReLU, as far as relu5_1; its key in torchvision's files; and its weights' shape."""
    index, inputs = 0, 3
    for block, (count, outputs) in enumerate(zip((*_BLOCKS[net], 1), _WIDTHS, strict=True), 1):
        for n in range(1, count + 1):
            yield f"relu{block}_{n}", f"features.{index}", (outputs, inputs, 3, 3)
            index, inputs = index + 2, outputs
        index += 1


def _checked(tensors: dict[str, Tensor], key: str, shape: tuple[int, ...], source: object) -> Tensor:
    tensor = tensors.get(key)
    if not isinstance(tensor, Tensor) or tensor.shape != shape:
        raise ValueError(f"the backbone {str(source)!r} is not a VGG-16 or VGG-19: it has no {key} of shape {shape}")
    return tensor.detach()


class VGG:
    """VGG-16 or VGG-19, with frozen weights."""

    content_layers = ("relu4_2",)
    style_layers = ("relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu5_1")
    stride = 16  # Of the deepest layer, in pixels.
    margin = 80  # How far that layer sees, rounded up to the stride.

    def __init__(
        self, tensors: dict[str, Tensor], preprocess: str | None, device: torch.device, source: object = ""
    ) -> None:
        """`tensors` have torchvision's names, and errors say that they come from `source`."""
        self.device, self.dtype = device, torch.float32
        self._mean, self._stdev = _NORMALISATION[preprocess or "torchvision"]
        self._layers: dict[str, Filters] = {}
        layers = list(convolutions("vgg19" if "features.16.weight" in tensors else "vgg16"))
        for (name, key, shape), following in zip_longest(layers, layers[1:]):
            weight = _checked(tensors, f"{key}.weight", shape, source)
            if preprocess == "caffe" and not self._layers:
                weight = weight.flip(1)
            weight = weight.to(device, self.dtype, memory_format=torch.channels_last)
            bias = _checked(tensors, f"{key}.bias", shape[:1], source).to(weight)
            pools = following and following[0].endswith("_1")
            self._layers[name] = Filters(weight, bias, Fused(relu=True, pooling="max" if pools else None))

    def as_type(self, dtype: torch.dtype) -> "VGG":
        """The same network, computing in `dtype`, without the weights that this one has packed for its sizes."""
        other = copy.copy(self)
        other.dtype = dtype
        other._layers = {
            name: Filters(filters.weight.to(dtype), filters.bias.to(dtype), filters.fused)
            for name, filters in self._layers.items()
        }
        return other

    @staticmethod
    def stride_of(layer: str) -> int:
        return 1 << int(layer[4]) - 1

    def features(self, x: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """The named layers' outputs for `(1, 3, H, W)` RGB in [0, 1]."""
        found: dict[str, Tensor] = {}
        x = data_normalize(x, ("center", "stdev"), input_mean=self._mean, input_stdev=self._stdev)
        x = x.to(self.dtype, memory_format=torch.channels_last)
        for name, filters in self._layers.items():
            if len(found) == len(layers):
                break
            if name in layers:
                found[name], x = convolve_twice(x, filters)
            else:
                x = convolve(x, filters)
        return found
