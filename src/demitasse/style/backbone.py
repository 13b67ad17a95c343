"""What the objective needs of the network whose features define content and style."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.ops.data_normalize import data_normalize

CONTENT_LAYERS = ("relu4_2",)
STYLE_LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu5_1")


class Preprocessing(NamedTuple):
    """The mean and the deviation of RGB in [0, 1]."""

    mean: tuple[float, ...]
    stdev: tuple[float, ...]
    is_bgr: bool

    def __call__(self, x: Tensor) -> Tensor:
        return data_normalize(x, ("center", "stdev"), input_mean=self.mean, input_stdev=self.stdev)


PREPROCESSING = {
    "torchvision": Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), False),
    "caffe": Preprocessing((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,), True),
}


class Sight(NamedTuple):
    """A layer's feature at position `i` sees the pixels from `i * stride - reach` to `(i + 1) * stride + reach`."""

    stride: int
    reach: float  # Infinite if it depends on the whole picture.


class Backbone(ABC):
    """With frozen weights. A layer that it lacks is a `ValueError` from `sight`."""

    device: torch.device
    dtype: torch.dtype
    preprocessing: Preprocessing

    @abstractmethod
    def features(self, x: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """The named layers' outputs for `(1, 3, H, W)` RGB in [0, 1]."""

    @abstractmethod
    def as_type(self, dtype: torch.dtype) -> "Backbone":
        """The same network, computing in `dtype`, without what this one has prepared for its sizes."""

    @abstractmethod
    def sight(self, layer: str) -> Sight: ...

    @abstractmethod
    def shape(self, layer: str, height: int, width: int) -> tuple[int, ...]:
        """The channels, height and width of a layer's output."""

    @abstractmethod
    def bytes_a_pixel(self, layers: Collection[str]) -> float:
        """The most memory that a forward and backward take."""

    @abstractmethod
    def tensors(self) -> Iterable[Tensor]: ...

    def fingerprint(self) -> str:
        """Tells one set of weights from another, by the start of each tensor."""
        digest = hashlib.sha256(repr(tuple(self.preprocessing)).encode())
        for tensor in self.tensors():
            digest.update(tensor[:4].float().numpy(force=True).tobytes() if tensor.ndim else b"")
        return digest.hexdigest()[:16]
