"""SSD's boxes"""

import functools
import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import MANY, count, require, require_axes
from demitasse.net.limits import Shape, show
from demitasse.ops.nets.detection import Rules, detections


@built_in("PriorBox")
class PriorBox(Layer):
    section, bottoms, tops = "prior_box_param", (2, 2), (1, 1)

    def _size(self, size: float) -> float:
        return math.trunc(size)  # As in SSD's own code, which the models were trained with.

    def setup(self) -> None:
        p, ratios = self.p, [1.0]
        numbers = p.min_size + p.max_size + p.aspect_ratio + p.variance
        require(p.min_size and all(0 < v < math.inf for v in numbers), "it needs min_size, and positive numbers")
        require(len(p.max_size) in (0, len(p.min_size)), "it needs a max_size for each min_size, or none")
        require(len(p.variance) in (0, 1, 4), f"it needs 1 or 4 of variance, but has {len(p.variance)}")
        require(len(p.min_size) * len(p.aspect_ratio) <= 1000, "it is past the limit of 1,000 boxes at a place")
        for ratio in p.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio][: 1 + p.flip]
        self._boxes: list[tuple[float, float]] = []  # Widths and heights.
        for index, size in enumerate(map(self._size, p.min_size)):
            squares = [size, *(math.sqrt(size * self._size(most)) for most in p.max_size[index : index + 1])]
            self._boxes += [(side, side) for side in squares] + [(size * r**0.5, size / r**0.5) for r in ratios[1:]]

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        for shape in bottoms:
            require_axes(shape, 4, 4)
            require(min(shape[2:]), f"its bottom of {show(shape)} is empty")
        return [(1, 2, 4 * count(bottoms[0][2:]) * len(self._boxes))]

    def _along(self, cells: int, pixels: int, step: float, axis: int, device: torch.device) -> Tensor:
        """The near and far edges of the boxes along one axis, as `(cells, boxes, 2)`."""
        places = torch.arange(cells, device=device, dtype=torch.float32)[:, None, None] + self.p.offset
        halves = torch.tensor(
            [(-box[axis] / 2, box[axis] / 2) for box in self._boxes], dtype=torch.float32, device=device
        )
        return ((places * step if step else places * pixels / cells) + halves) / pixels

    def priors(self, features: Sequence[int], image: Sequence[int], device: torch.device) -> Tensor:
        """For bottoms of these shapes."""
        p = self.p
        xs = self._along(features[3], p.img_w or p.img_size or image[3], p.step_w or p.step, 0, device)
        ys = self._along(features[2], p.img_h or p.img_size or image[2], p.step_h or p.step, 1, device)
        corners = torch.stack(torch.broadcast_tensors(xs[None], ys[:, None]), -1).reshape(-1, 4)
        variances = corners.new_tensor(p.variance or (0.1,)).expand_as(corners)
        return torch.stack([corners.clamp(0, 1) if p.clip else corners, variances]).reshape(1, 2, -1)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.priors(features.shape, image.shape, features.device).to(features.dtype)
        return _cached_priors(self, features.shape, image.shape, features.device).to(features.dtype, copy=True)


_cached_priors = functools.lru_cache(32)(PriorBox.priors)


@built_in("DetectionOutput")
class DetectionOutput(Layer):
    """Rows of image, label, score and box. The shape that is reported is that of one row an image."""

    section, bottoms, tops = "detection_output_param", (3, 4), (1, 1)
    varies = True

    def setup(self) -> None:
        p, nms = self.p, self.p.nms_param
        require(self.p.num_classes, "it needs num_classes")
        require(nms.nms_threshold >= 0 and 0 < nms.eta <= 1, "nms_threshold must not be negative, and eta is in (0, 1]")
        self._rules = Rules(
            p.num_classes, p.share_location, p.background_label_id, p.code_type, not p.variance_encoded_in_target,
            p.clip, p.confidence_threshold if "confidence_threshold" in p.given else -math.inf,
            nms.top_k if "top_k" in nms.given and nms.top_k >= 0 else MANY, nms.nms_threshold, nms.eta, p.keep_top_k,
        )  # fmt: skip

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        (offsets, scores, priors), classes = bottoms[:3], self.p.num_classes
        require(len(priors) >= 3 and priors[:2] == (1, 2), f"its priors must be 1×2×N, but are {show(priors)}")
        boxes, sets = count(priors) // 8, 1 if self.p.share_location else classes
        fits = boxes and offsets and offsets[:1] == scores[:1] and count(priors) % 8 == 0
        require(
            fits and (count(offsets[1:]), count(scores[1:])) == (4 * boxes * sets, boxes * classes),
            f"{boxes} priors and {classes} classes do not fit offsets of {show(offsets)} and scores of {show(scores)}",
        )
        return [(1, 1, offsets[0], 7)]

    def _arranged(self, rows: Tensor, images: int) -> Tensor:
        """`rows` are by image, label and score. If there are none, each image gets one of -1."""
        if not torch.compiler.is_compiling() and len(rows):
            return rows
        numbers = torch.arange(images, device=rows.device, dtype=rows.dtype)[:, None]
        is_needed = ((rows[:, 0] >= 0).sum() == 0).expand(images)
        return torch.cat([rows, F.pad(numbers, (0, 6), value=-1).index_select(0, is_needed.nonzero()[:, 0])])

    def forward(self, *bottoms: Tensor) -> Tensor:
        rows = detections(bottoms[0], bottoms[1], bottoms[2], self._rules)
        return self._arranged(rows, bottoms[1].shape[0])[None, None]


def detection_blobs(layers: Iterable[object]) -> dict[str, int]:
    """Each with its number of classes."""
    return {layer.top_names[0]: layer.p.num_classes for layer in layers if isinstance(layer, DetectionOutput)}
