"""`caffe.io`: pictures, preprocessing, and arrays as protobuf messages."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from demitasse._support import images
from demitasse._support.errors import InputError
from demitasse.backends import forks
from demitasse.caffe.proto import caffe_pb2
from demitasse.net.formats.schema import MESSAGES, Message
from demitasse.net.formats.weights import Array, to_array

__all__ = [
    "Transformer", "array_to_blobproto", "array_to_datum", "blobproto_to_array", "caffe_pb2", "datum_to_array",
    "load_image", "oversample", "resize_image",
]  # fmt: skip
_INTERPOLATIONS = {0: "nearest-exact", 1: "bilinear", 3: "bicubic"}


def blobproto_to_array(blob: Message, return_diff: bool = False) -> NDArray[np.float64]:
    data = to_array(blob).astype(np.float64)
    return np.array(blob.diff).reshape(data.shape) if return_diff else data


def array_to_blobproto(arr: NDArray[Any], diff: NDArray[Any] | None = None) -> Message:
    gradient = [] if diff is None else diff.ravel().tolist()
    return MESSAGES["BlobProto"](shape={"dim": arr.shape}, data=arr.ravel().tolist(), diff=gradient)


def array_to_datum(arr: NDArray[Any], label: int | None = None) -> Message:
    channels, height, width = arr.shape
    values = {"data": arr.tobytes()} if arr.dtype == np.uint8 else {"float_data": arr.ravel().tolist()}
    return MESSAGES["Datum"](channels=channels, height=height, width=width, label=label, **values)


def datum_to_array(datum: Message) -> NDArray[Any]:
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data)
    return values.reshape(datum.channels, datum.height, datum.width)


def load_image(filename: str | os.PathLike[str], color: bool = True) -> Array:
    """`(H, W, 3)` RGB from 0 to 1, as a viewer shows it; without `color`, grey as `(H, W, 1)`."""
    image = images.open_picture(filename, None, "input").convert("RGB" if color else "L")
    return np.atleast_3d(np.asarray(image, np.float32)) / np.float32(255)


def resize_image(im: NDArray[Any], new_dims: Sequence[int], interp_order: int = 1) -> Array:
    if interp_order not in _INTERPOLATIONS:
        raise InputError(f"interp_order must be 0, 1 or 3, got {interp_order!r}")
    forks.guard()
    planes = torch.from_numpy(np.array(im, np.float32)).permute(2, 0, 1)[None]
    resized = F.interpolate(planes, tuple(map(int, new_dims)), mode=_INTERPOLATIONS[interp_order])
    return resized[0].permute(1, 2, 0).clamp(planes.min(), planes.max()).numpy()


def central_crop(image: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    if min(top, left) < 0:
        raise InputError(f"a crop of {height}×{width} does not fit in a picture of {image.shape[0]}×{image.shape[1]}")
    return image[top : top + height, left : left + width]


def oversample(images: Iterable[NDArray[Any]], crop_dims: Sequence[int]) -> Array:
    """Ten crops of each picture: the corners, the centre, and then their mirror images."""
    (height, width), crops = map(int, crop_dims), []
    for image in images:
        centre = central_crop(image, height, width)
        corners = [part for rows in (image[:height], image[-height:]) for part in (rows[:, :width], rows[:, -width:])]
        crops += [*corners, centre, *(crop[:, ::-1] for crop in (*corners, centre))]
    return np.array(crops, np.float32)


class Transformer:
    """Turns a picture into a net's input: resized, transposed, channels swapped, times the raw scale, less the mean,
    and times the input scale. `inputs` maps each input's name to its shape."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, NDArray[Any]] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, in_: str) -> tuple[int, ...]:
        if in_ not in self.inputs:
            raise InputError(f"{in_!r} is not one of the inputs {list(self.inputs)}")
        return tuple(self.inputs[in_])

    def preprocess(self, in_: str, data: NDArray[Any]) -> Array:
        sides = self._shape(in_)[2:]
        x = np.array(data, np.float32) if data.shape[:2] == sides else resize_image(data, sides)
        x = x.transpose(self.transpose.get(in_, range(x.ndim)))
        x = x[list(self.channel_swap[in_])] if in_ in self.channel_swap else x
        centred = x * self.raw_scale.get(in_, 1) - self.mean.get(in_, 0)
        return (centred * self.input_scale.get(in_, 1)).astype(np.float32)

    def deprocess(self, in_: str, data: NDArray[Any]) -> Array:
        x = data.reshape(data.shape[1 - len(self._shape(in_)) :])
        x = (x / self.input_scale.get(in_, 1) + self.mean.get(in_, 0)) / self.raw_scale.get(in_, 1)
        x = x[np.argsort(self.channel_swap[in_])] if in_ in self.channel_swap else x
        return x.transpose(np.argsort(self.transpose.get(in_, range(x.ndim)))).astype(np.float32)

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        if sorted(order) != list(range(len(self._shape(in_)) - 1)):
            raise InputError(f"{order} is no order of the axes of a sample of {in_!r}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != self._shape(in_)[1]:
            raise InputError(f"{order} is no order of the {self._shape(in_)[1]} channels of {in_!r}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: NDArray[Any]) -> None:
        """A value for each channel, or a picture, which is resized if need be."""
        shape, mean = self._shape(in_)[1:], np.asarray(mean)
        mean = mean[:, None, None] if mean.ndim == 1 else mean[None] if mean.ndim == 2 else mean
        if mean.ndim != 3 or len(mean) != shape[0]:
            raise InputError(f"a mean of shape {mean.shape} does not fit the {shape[0]} channels of {in_!r}")
        if mean.shape[1:] not in ((1, 1), shape[1:]):
            mean = resize_image(mean.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = mean


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"caffe.io.{name} is not supported by demitasse")
