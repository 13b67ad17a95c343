"""The five layers, on their kernels"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from demitasse import nn
from demitasse.net.layers.base import Elementwise, built_in
from demitasse.net.layers.checks import axis_of, count, require, require_axes
from demitasse.net.limits import Shape
from demitasse.ops import lrn


class _Wrapped(Elementwise):
    """Runs a module of `demitasse.nn`, which is kept out of the printed net."""

    _module: tuple[Any]

    def forward(self, x: Tensor) -> Tensor:
        return self._module[0].forward(x)


@built_in("LRN")
class LRN(_Wrapped):
    """Also with an even size, and on other numbers of axes."""

    section = "lrn_param"

    def setup(self) -> None:
        p, self._within = self.p, self.p.norm_region == "WITHIN_CHANNEL"
        settings = p.local_size, p.alpha, p.beta, 1.0 if self._within else p.k, p.norm_region.lower()
        self._module, self.arguments = (nn.LRN(*settings),), lrn.lower(*settings)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], *(4, 4) if self._within else (2,))
        return bottoms


@built_in("MVN")
class MVN(_Wrapped):
    """The top has at least four axes."""

    section = "mvn_param"

    def setup(self) -> None:
        self._module = (nn.MVN(self.p.normalize_variance, self.p.across_channels, max(self.p.eps, 1e-37)),)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [(*bottoms[0], *[1] * (4 - len(bottoms[0])))]

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x if x.ndim >= 4 else x.reshape(self.shapes(x.shape)[0]))


@built_in("Gram")
class Gram(_Wrapped):
    section = "gram_param"

    def setup(self) -> None:
        gradient = "unscaled" if self.p.disable_scaling_on_gradient else "exact"
        self._module = (nn.Gram(self.p.axis, self.p.alpha, self.p.beta, gradient=gradient),)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        axis = axis_of(self.p.axis, bottoms[0])
        require(axis, "axis must not be the first")
        return [(*bottoms[0][:axis], bottoms[0][axis - 1])]

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 2 * count(bottoms[0]) * tops[0][-1]


@built_in("TVLoss")
class TVLoss(_Wrapped):
    section, is_loss = "tv_loss_param", True

    def setup(self) -> None:
        self._module = (nn.TVLoss(self.p.beta),)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 2)
        return [()]


@built_in("DataNormalizer")
class DataNormalizer(Elementwise):
    """A second bottom is the label."""

    section, bottoms, tops = "data_normalizer_param", (1, 2), (1, 2)

    def setup(self) -> None:
        p = self.p
        require(len(self.bottom_names) == len(self.top_names), "it needs a top for each bottom")
        options = {name: getattr(p, name) for name in ("input_mean", "input_stdev") if name in p.given}
        if len(self.bottom_names) == 2 and p.across_data_and_label:
            options["across_data_and_label"] = True
            options["label_data_channel"] = p.label_data_channel if "label_data_channel" in p.given else None
        limits = (p.input_min, p.input_max) if p.input_min or p.input_max else None
        options |= {"input_range": limits, "output_range": (p.output_min, p.output_max), "ignore_channels": p.ignore_ch}
        self._module = (nn.DataNormalizer(p.step, **options),)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return bottoms

    def forward(self, *bottoms: Tensor) -> Any:
        return self._module[0].forward(*bottoms)
