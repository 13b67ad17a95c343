"""A first guess at the inverse Hessian of a picture's loss: `C W (I + c Rᵀ (I + c Rᵀ (...) R) R) W`.

`R` blurs and halves a picture, which favours the smooth changes that the gradient, dominated by fine detail, neglects.
`W` weighs each pixel, and holds back regions where the gradient has been large. For a picture that `wraps`
both go round its edges, or each step would leave a seam. `C` holds back changes of hue, which the network sees more
keenly.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 5
_GAIN = 4 * 2.1  # `c`. At 4, a smooth change would count as much at each level as at the one before.
_CHROMA = 0.35  # `C`: what a change of hue counts beside one of brightness.
_MEMORY = 0.9  # What is kept of the energy at each step.
_FLOOR = 0.05  # Of the energy, as a share of its mean.


def _across_the_join(length: int) -> list[tuple[int, int, float]]:
    """The entries that `R` gains: a fine place, a coarse one, and a value. An odd length has a short step there."""
    if length % 2 == 0:
        return [(-1, 0, 0.25)]
    return [(0, 0, -0.125), (0, -1, 0.125), (-1, -1, -0.125), (-1, 0, 0.125)]


def _halved(v: Tensor, axis: int, wraps: bool) -> Tensor:
    """Every second value of `v` blurred by (1, 2, 1) / 4. A convolution would take many times the picture's memory."""
    v = v.movedim(axis, 0)
    coarse, odd = v[::2] * 0.5, v[1::2]
    coarse[: len(odd)].add_(odd, alpha=0.25)
    coarse[1:].add_(odd[: len(coarse) - 1], alpha=0.25)
    if wraps:
        for fine, at, share in _across_the_join(len(v)):
            coarse[at].add_(v[fine], alpha=share)
    return coarse.movedim(0, axis)


def _spread(coarse: Tensor, onto: Tensor, axis: int, gain: float, wraps: bool) -> Tensor:
    """Add the transpose of `_halved`."""
    coarse, v = coarse.movedim(axis, 0), onto.movedim(axis, 0)
    v[::2].add_(coarse, alpha=0.5 * gain)
    v[1::2].add_(coarse[: len(v) // 2], alpha=0.25 * gain)
    v[1:-1:2].add_(coarse[1:], alpha=0.25 * gain)
    if wraps:
        for fine, at, share in _across_the_join(len(v)):
            v[fine].add_(coarse[at], alpha=share * gain)
    return onto


def _pyramid(v: Tensor, wraps: bool) -> list[Tensor]:
    levels = [v]
    while len(levels) <= _LEVELS and min(levels[-1].shape[2:]) > 1:
        levels.append(_halved(_halved(levels[-1], 2, wraps), 3, wraps))
    return levels


def weigh(energy: Tensor, gradient: Tensor, wraps: bool) -> tuple[Tensor, "Guess"]:
    """The running mean of the gradient's square over patches, with this one added; and the guess."""
    patches = F.avg_pool2d(gradient.square().sum(1, keepdim=True), 4, ceil_mode=True)
    energy = energy * _MEMORY + (patches / patches.mean()).nan_to_num(1, 1)
    nearby = F.avg_pool2d(F.pad(energy, (1, 1, 1, 1), "circular" if wraps else "replicate"), 3, 1)
    return energy, Guess((nearby / nearby.mean() + _FLOOR).rsqrt(), wraps)


def _greyer(v: Tensor, chroma: float) -> Tensor:
    """In place."""
    return v.lerp_(v.mean(1, keepdim=True), 1 - chroma)


class Guess(NamedTuple):
    weights: Tensor  # `W`, for the patches.
    wraps: bool

    def _at_pixels(self, v: Tensor) -> Tensor:
        return F.interpolate(self.weights, v.shape[2:], mode="bilinear")

    def times(self, v: Tensor) -> Tensor:
        """In the memory of `v`."""
        *finer, total = _pyramid(v.mul_(weights := self._at_pixels(v)), self.wraps)
        for level in reversed(finer):
            rows = _spread(total, total.new_zeros(*total.shape[:3], level.shape[3]), 3, 1, self.wraps)
            total = _spread(rows, level, 2, _GAIN, self.wraps)
        return _greyer(total.mul_(weights), _CHROMA)

    def norm(self, v: Tensor) -> Tensor:
        """`v · times(v)`, for half the work."""
        levels = _pyramid(_greyer(v * self._at_pixels(v), _CHROMA**0.5), self.wraps)
        return torch.stack([(u := level.flatten()) @ u * _GAIN**n for n, level in enumerate(levels)]).sum()
