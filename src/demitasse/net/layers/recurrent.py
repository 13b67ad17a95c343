"""Recurrent layers"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse._support.torch_private import is_exporting
from demitasse.net.layers.base import Layer, built_in
from demitasse.net.layers.checks import MANY, count, require, require_axes
from demitasse.net.limits import Shape, show


def _carried(state: Tensor, goes_on: Tensor) -> Tensor:
    """Not even a NaN outlives its sequence."""
    return goes_on * torch.where(goes_on == 0, 0, state)


def _lstm_unit(c: Tensor, gates: Tensor, goes_on: Tensor) -> tuple[Tensor, Tensor]:
    i, f, o, g = gates.chunk(4, -1)
    c = f.sigmoid() * _carried(c, goes_on) + i.sigmoid() * g.tanh()
    return c, o.sigmoid() * c.tanh()


@built_in("LSTMUnit")
class LSTMUnit(Layer):
    bottoms, tops = (3, 3), (2, 2)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        c = bottoms[0]
        require_axes(c, 3, 3)
        expected = c, (*c[:2], 4 * c[2]), c[:2]
        require(bottoms == expected, f"its bottoms must be {', '.join(map(show, expected))}")
        return [c, c]

    def forward(self, c: Tensor, gates: Tensor, goes_on: Tensor) -> tuple[Tensor, Tensor]:
        return _lstm_unit(c, gates, goes_on.detach()[..., None])


@built_in("RNN")
class RNN(Layer):
    """The state is kept from call to call, for as long as the batch keeps its size."""

    section, bottoms, tops = "recurrent_param", (2, MANY), (1, MANY)
    _states, _gates = 1, 1
    _own: tuple[str, ...] = "output_weight", "output_bias"

    def setup(self) -> None:
        p = self.p
        require(p.num_output, "it needs num_output")
        self._exposed = self._states * p.expose_hidden
        self._statics = len(self.bottom_names) - 2 - self._exposed
        fits = self._statics in (0, 1) and len(self.top_names) == 1 + self._exposed
        require(fits, f"it needs {2 + self._exposed} or {3 + self._exposed} bottoms and {1 + self._exposed} tops")
        for name in ("weight", "bias", *["static_weight"] * self._statics, "hidden_weight", *self._own):
            self.declare(name, p.bias_filler if name.endswith("bias") else p.weight_filler)
        self.state: list[Tensor] = []

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        size, gates = self.p.num_output, self._gates * self.p.num_output
        statics = [(gates, count(shape[1:])) for shape in bottoms[2 : 2 + self._statics]]
        own = [(size, size), (size,)][: len(self._own)]
        return [(gates, count(bottoms[0][2:])), (gates,), *statics, (gates, size), *own]

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 2)
        (steps, batch), size = bottoms[0][:2], self.p.num_output
        states = [(1, batch, size)] * self._exposed
        require(steps and bottoms[1] == (steps, batch), f"its second bottom must be {steps}×{batch}, and not empty")
        require(not self._statics or bottoms[2][:1] == (batch,), f"its static input must have {batch} rows")
        require(list(bottoms[2 + self._statics :]) == states, f"each state must be 1×{batch}×{size}")
        return [(steps, batch, size), *states]

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return 2 * count(tops[0][:2]) * sum(blob.numel() for blob in self.tensors() if blob.ndim == 2)

    def is_repeatable(self) -> bool:
        return bool(self._exposed)

    def _step(self, gates: Tensor, state: Sequence[Tensor], goes_on: Tensor) -> list[Tensor]:
        return [gates.tanh()]

    def forward(self, x: Tensor, goes_on: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        weight, bias, *rest = self.tensors()
        inputs = F.linear(x.reshape(*x.shape[:2], count(x.shape[2:])), weight, bias)
        if self._statics:
            inputs = inputs + F.linear(others[0].reshape(x.shape[1], count(others[0].shape[1:])), rest.pop(0))
        earlier = [] if is_exporting() else self.state
        state = [h[0] for h in others[self._statics :]] or [h.to(x) for h in earlier if len(h) == x.shape[1]]
        state, hidden = state or [x.new_zeros(x.shape[1], self.p.num_output)] * self._states, []
        for gates, on in zip(inputs, goes_on.detach()[..., None], strict=True):
            state = self._step(gates + F.linear(_carried(state[0], on), rest[0]), state, on)
            hidden.append(state[0])
        if not (self._exposed or is_exporting()):
            self.state = [h.detach().clone() for h in state]
        y = F.linear(torch.stack(hidden), *rest[1:]).tanh() if self._own else torch.stack(hidden)
        return y, *(h[None] for h in state[: self._exposed])


@built_in("LSTM")
class LSTM(RNN):
    """The state is kept from call to call, for as long as the batch keeps its size."""

    _states, _gates = 2, 4
    _own = ()

    def _step(self, gates: Tensor, state: Sequence[Tensor], goes_on: Tensor) -> list[Tensor]:
        return list(_lstm_unit(state[1], gates, goes_on)[::-1])
