"""VGG-16 and VGG-19."""

import copy
from collections.abc import Collection, Iterable, Iterator

import torch
from torch import Tensor

from demitasse import backends
from demitasse.backends.filters import Filters, Fused
from demitasse.ops.convolution import convolve, convolve_twice, pooled
from demitasse.style.backbone import PREPROCESSING, Backbone, Sight

_BLOCKS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}  # Convolutions before each pooling.
_WIDTHS = 64, 128, 256, 512, 512


def convolutions(net: str, last: str = "relu5_1") -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """The name of each one's ReLU, as far as `last`; its key in torchvision's files; and its weights' shape."""
    index, inputs = 0, 3
    for block, (count, outputs) in enumerate(zip(_BLOCKS[net], _WIDTHS, strict=True), 1):
        for name in (f"relu{block}_{n}" for n in range(1, count + 1)):
            if name <= last:
                yield name, f"features.{index}", (outputs, inputs, 3, 3)
            index, inputs = index + 2, outputs
        index += 1


def _checked(tensors: dict[str, Tensor], key: str, shape: tuple[int, ...], source: object) -> Tensor:
    tensor = tensors.get(key)
    if not isinstance(tensor, Tensor) or tensor.shape != shape:
        raise ValueError(f"the backbone {str(source)!r} is not a VGG-16 or VGG-19: it has no {key} of shape {shape}")
    return tensor.detach()


class VGG(Backbone):
    def __init__(
        self,
        tensors: dict[str, Tensor],
        preprocess: str | None,
        device: torch.device,
        source: object = "",
        pooling: str = "max",
        last: str = "relu5_1",
    ) -> None:
        """`tensors` have torchvision's names, and errors say that they come from `source`."""
        self.device, self.dtype, self.preprocessing = device, torch.float32, PREPROCESSING[preprocess or "torchvision"]
        self._net = "vgg19" if "features.16.weight" in tensors else "vgg16"
        self._layers: dict[str, Filters] = {}
        for name, key, shape in convolutions(self._net, last):
            weight = _checked(tensors, f"{key}.weight", shape, source)
            if self.preprocessing.is_bgr and not self._layers:
                weight = weight.flip(1)
            weight = weight.to(device, self.dtype, memory_format=torch.channels_last)
            bias = _checked(tensors, f"{key}.bias", shape[:1], source).to(weight)
            self._layers[name] = Filters(
                weight, bias, Fused(relu=True, pooling=pooling if self._is_pooled(name) else None)
            )

    def as_type(self, dtype: torch.dtype) -> "VGG":
        other = copy.copy(self)
        other.dtype = dtype
        other._layers = {
            name: Filters(f.weight.to(dtype), f.bias.to(dtype), f.fused) for name, f in self._layers.items()
        }
        return other

    def tensors(self) -> Iterable[Tensor]:
        # Those that any choice of layers loads.
        return (x for name, f in self._layers.items() if name <= "relu5_1" for x in (f.weight, f.bias))

    def sight(self, layer: str) -> Sight:
        if layer not in self._layers:
            names = ", ".join(name for name, *_ in convolutions(self._net, "~"))
            raise ValueError(f"the backbone has no layer {layer!r}: its layers are {names}")
        strides = [1 << int(name[4]) - 1 for name in self._layers if name <= layer]
        return Sight(strides[-1], sum(strides))

    def shape(self, layer: str, height: int, width: int) -> tuple[int, ...]:
        stride = self.sight(layer).stride
        return len(self._layers[layer].bias), height // stride, width // stride

    def _is_pooled(self, layer: str) -> bool:
        return int(layer[6]) == _BLOCKS[self._net][int(layer[4]) - 1]

    def bytes_a_pixel(self, layers: Collection[str]) -> float:
        """Measured. The kernels keep only the features that are asked for."""
        has_kernels = self.dtype == torch.float32 and backends.choose(self._layers["relu1_1"].bias) == "numba"
        kept = sum(self.shape(n, 16, 16)[0] / self.sight(n).stride ** 2 * (1 + 3 * self._is_pooled(n)) for n in layers)
        return self.dtype.itemsize * (kept + (120 if has_kernels else 560))

    def features(self, x: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        x = self.preprocessing(x).to(self.dtype, memory_format=torch.channels_last)
        for name, filters in self._layers.items():
            if len(found) == len(layers):
                break
            if name in layers:
                found[name], x = convolve_twice(x, filters.unpooled if filters.fused.pooling else filters)
                x = pooled(x, filters.fused.pooling) if len(found) < len(layers) else x
            else:
                x = convolve(x, filters)
        return found
