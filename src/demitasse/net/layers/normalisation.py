"""Normalisation"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.backends.descriptions import POINT, Window
from demitasse.net.layers.base import Elementwise, built_in
from demitasse.net.layers.checks import axis_of, require, require_axes
from demitasse.net.limits import Shape
from demitasse.ops.layers import lrn, mvn
from demitasse.ops.layers.data_normalize import data_normalize
from demitasse.ops.layers.normalizer.steps import pipeline
from demitasse.ops.nets import l2_normalize, softmax


def _by_channel(v: Tensor, x: Tensor) -> Tensor:
    return v.view(-1, *[1] * (x.ndim - 2))


def _batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The variance and the mean of each channel."""
    return torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)


def _standardised(x: Tensor, variance: Tensor, mean: Tensor, eps: float) -> Tensor:
    return (x - _by_channel(mean, x)) * _by_channel((variance + eps).rsqrt(), x)


@built_in("BatchNorm")
class BatchNorm(Elementwise):
    section = "batch_norm_param"

    def setup(self) -> None:
        for name in ("mean", "variance", "factor"):
            self.declare(name, is_trained=False)

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 1)
        channels = bottoms[0][1:2] or (1,)
        return [channels, channels, (1,)]

    def is_repeatable(self) -> bool:
        return self.p.use_global_stats if "use_global_stats" in self.p.given else not self.training

    def scales_each_channel(self) -> bool:
        """Whether it scales and shifts each channel by numbers of its own, and not by the batch's."""
        return self.is_repeatable()

    def receptive_window(self) -> Window | None:
        return POINT if self.scales_each_channel() else None

    def statistics(self) -> tuple[Tensor, Tensor]:
        """The stored mean and variance."""
        mean, variance, factor = self.tensors()
        scale = torch.where(factor == 0, 0, 1 / factor)
        return mean * scale, variance * scale

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 1:
            return self.forward(x[:, None])[:, 0]
        if self.is_repeatable():
            return F.batch_norm(x, *self.statistics(), eps=max(self.p.eps, 1e-45))
        (variance, mean), values = _batch_statistics(x), x.numel() // max(x.shape[1], 1)
        with torch.no_grad():
            for stored, batch in zip(
                self.tensors(), (mean, variance * values / max(values - 1, 1), x.new_ones(1)), strict=True
            ):
                stored.mul_(self.p.moving_average_fraction).add_(batch)
        return _standardised(x, variance, mean, self.p.eps)


@built_in("BN")
class BN(Elementwise):
    """PSPNet's, with four blobs, or SegNet's, with two."""

    section = "bn_param"

    def setup(self) -> None:
        self.expect(2 if {"bn_mode", "scale_filler", "shift_filler"} & set(self.p.given) else 4)

    def expect(self, blobs: int) -> None:
        p = self.p
        if blobs in (2, 4) and blobs != len(self.declared) and self.blob_shapes is None:
            while self.declared:
                delattr(self, self.declared.pop().name)
            self.declare("weight", p.scale_filler if blobs == 2 else p.slope_filler)
            self.declare("bias", p.shift_filler if blobs == 2 else p.bias_filler)
            for name, first in [("mean", 0), ("variance", float(p.frozen))][: blobs - 2]:
                self.declare(name, first, is_trained=False)
            for weight in self.parameters():
                weight.requires_grad = not p.frozen

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 2)
        return [(1, bottoms[0][1], 1, 1)] * len(self.declared)

    def is_repeatable(self) -> bool:
        return len(self.declared) == 2 or self.p.frozen or not self.training

    def forward(self, x: Tensor) -> Tensor:
        scale, shift, *stored = self.tensors()
        if stored and self.is_repeatable():
            x = _standardised(x, stored[1], stored[0], self.p.eps)
        elif stored or self.p.bn_mode == "LEARN":
            variance, mean = _batch_statistics(x)
            for kept, batch in zip(stored, (mean, variance), strict=False):
                kept.lerp_(batch.detach().view_as(kept), 1 - self.p.momentum)
            x = _standardised(x, variance, mean, self.p.eps if stored else 1e-9)
        return torch.addcmul(_by_channel(shift, x), x, _by_channel(scale, x))


@built_in("Normalize")
class Normalize(Elementwise):
    section = "norm_param"

    def setup(self) -> None:
        self.declare("weight", self.p.scale_filler if "scale_filler" in self.p.given else 1)

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 2)
        return [() if self.p.channel_shared else bottoms[0][1:2]]

    def forward(self, x: Tensor) -> Tensor:
        return l2_normalize.reference(x, self.tensors()[0], self.p.eps, self.p.across_spatial)


@built_in("Softmax")
class Softmax(Elementwise):
    section = "softmax_param"

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        axis_of(self.p.axis, bottoms[0])
        return bottoms

    def forward(self, x: Tensor) -> Tensor:
        return softmax.reference(x, self.p.axis)


@built_in("LRN")
class LRN(Elementwise):
    """Also with an even size, and on other numbers of axes."""

    section = "lrn_param"

    def setup(self) -> None:
        p, self._within = self.p, self.p.norm_region == "WITHIN_CHANNEL"
        self.arguments = lrn.lower(p.local_size, p.alpha, p.beta, 1.0 if self._within else p.k, p.norm_region.lower())

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], *(4, 4) if self._within else (2,))
        return bottoms

    def receptive_window(self) -> Window | None:
        size = self.p.local_size if self._within else 1
        return Window((size, size), (1, 1), ((size - 1) // 2,) * 2)

    def forward(self, x: Tensor) -> Tensor:
        return lrn.operation.run((x,), self.arguments)


@built_in("MVN")
class MVN(Elementwise):
    """The top has at least four axes."""

    section = "mvn_param"

    def setup(self) -> None:
        self.arguments = mvn.lower(self.p.normalize_variance, self.p.across_channels, max(self.p.eps, 1e-37))

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [(*bottoms[0], *[1] * (4 - len(bottoms[0])))]

    def forward(self, x: Tensor) -> Tensor:
        return mvn.normalize(x if x.ndim >= 4 else x.reshape(self.shapes(x.shape)[0]), *self.arguments)


@built_in("DataNormalizer")
class DataNormalizer(Elementwise):
    """A second bottom is the label."""

    section, bottoms, tops = "data_normalizer_param", (1, 2), (1, 2)

    def setup(self) -> None:
        p = self.p
        require(len(self.bottom_names) == len(self.top_names), "it needs a top for each bottom")
        self._options: dict[str, Any] = {
            name: getattr(p, name) if name in p.given else None for name in ("input_mean", "input_stdev")
        }
        self._options["input_range"] = (p.input_min, p.input_max) if p.input_min or p.input_max else None
        self._options |= {"output_range": (p.output_min, p.output_max), "ignore_channels": p.ignore_ch}
        pipeline(p.step, *self._options.values())
        if len(self.bottom_names) == 2 and p.across_data_and_label:
            self._options["across_data_and_label"] = True
            self._options["label_data_channel"] = p.label_data_channel if "label_data_channel" in p.given else None

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return bottoms

    def forward(self, x: Tensor, label: Any = None) -> Any:
        return data_normalize(x, self.p.step, label=label, **self._options)
