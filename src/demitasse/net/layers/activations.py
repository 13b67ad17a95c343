"""Activations"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.net.layers.base import Pointwise, built_in
from demitasse.net.layers.checks import require, require_axes
from demitasse.net.limits import Shape


@built_in("ReLU")
class ReLU(Pointwise):
    section = "relu_param"

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.p.negative_slope) if self.p.negative_slope else x.relu()


@built_in("PReLU")
class PReLU(Pointwise):
    section = "prelu_param"

    def setup(self) -> None:
        self.declare("weight", self.p.filler if "filler" in self.p.given else 0.25)

    def sizes(self, *bottoms: Shape) -> list[Shape]:
        require_axes(bottoms[0], 2)
        return [() if self.p.channel_shared else bottoms[0][1:2]]

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self.tensors()[0].view(-1))


@built_in("ReLU6")
class ReLU6(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu6(x)


@built_in("Clip")
class Clip(Pointwise):
    section = "clip_param"

    def setup(self) -> None:
        require(len(self.p.given) == 2, "it needs both min and max")

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.p.min, self.p.max)


@built_in("ELU")
class ELU(Pointwise):
    section = "elu_param"

    def forward(self, x: Tensor) -> Tensor:
        return F.elu(x, self.p.alpha)


@built_in("Sigmoid")
class Sigmoid(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()


@built_in("Swish")
class Swish(Pointwise):
    section = "swish_param"

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.p.beta * x).sigmoid()


@built_in("TanH")
class TanH(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()


@built_in("AbsVal")
class AbsVal(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return x.abs()


@built_in("BNLL")
class BNLL(Pointwise):
    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x)


@built_in("Threshold")
class Threshold(Pointwise):
    section = "threshold_param"

    def forward(self, x: Tensor) -> Tensor:
        return (x > self.p.threshold).to(x.dtype)


@built_in("Power")
class Power(Pointwise):
    section = "power_param"

    def forward(self, x: Tensor) -> Tensor:
        y = x * self.p.scale + self.p.shift
        return y if self.p.power == 1 else y**self.p.power


@built_in("Exp")
class Exp(Pointwise):
    section = "exp_param"

    def setup(self) -> None:
        require(self.p.base == -1 or self.p.base > 0, f"base must be positive, or -1 for e; got {self.p.base:g}")
        self._log_base = 1 if self.p.base == -1 else math.log(self.p.base)

    def forward(self, x: Tensor) -> Tensor:
        return torch.exp((x * self.p.scale + self.p.shift) * self._log_base)


@built_in("Log")
class Log(Exp):
    section = "log_param"

    def forward(self, x: Tensor) -> Tensor:
        return torch.log(x * self.p.scale + self.p.shift) / self._log_base


@built_in("Dropout")
class Dropout(Pointwise):
    section = "dropout_param"

    def setup(self) -> None:
        require(0 <= self.p.dropout_ratio < 1, f"dropout_ratio must be from 0 to below 1, got {self.p.dropout_ratio:g}")

    def is_repeatable(self) -> bool:
        return not self.training

    def forward(self, x: Tensor) -> Tensor:
        y = F.dropout(x, self.p.dropout_ratio) if self.training else x
        return y if self.p.scale_train else y * (1 - self.p.dropout_ratio)


@built_in("Event")
class Event(Pointwise):
    """The identity."""

    def forward(self, x: Tensor) -> Tensor:
        return x
