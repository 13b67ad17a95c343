"""`caffe.Classifier`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.caffe import io
from demitasse.caffe.net import Net
from demitasse.caffe.proto.caffe_pb2 import TEST
from demitasse.net.formats.sources import Source
from demitasse.net.formats.weights import Array


class Classifier(Net):
    """A net with a `transformer` for its first input. Pictures are resized to `image_dims`, and then cropped."""

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Source,
        image_dims: Sequence[int] | None = None,
        mean: NDArray[Any] | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        name, shape = self.inputs[0], self.blobs[self.inputs[0]].shape
        self.transformer = io.Transformer({name: shape})
        given = {"mean": mean, "input_scale": input_scale, "raw_scale": raw_scale, "channel_swap": channel_swap}
        for setting, value in ({"transpose": (2, 0, 1)} | given).items():
            if value is not None:
                getattr(self.transformer, f"set_{setting}")(name, value)
        self.crop_dims: Any = np.array(shape[2:])
        self.image_dims: Any = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Sequence[NDArray[Any]], oversample: bool = True) -> Array:
        """The first output for each `(H, W, C)` picture: the mean over ten crops, or that of the central one."""
        images = [io.resize_image(image, self.image_dims) for image in inputs]
        crops = (
            io.oversample(images, self.crop_dims)
            if oversample
            else [io.central_crop(x, *self.crop_dims) for x in images]
        )
        batch = np.array([self.transformer.preprocess(self.inputs[0], crop) for crop in crops])
        scores = self.forward_all(None, **{self.inputs[0]: batch})[self.outputs[0]]
        return scores.reshape(len(images), 10, -1).mean(1) if oversample else scores
