"""A first guess at the inverse Hessian of a picture's loss: `W (I + c Rᵀ (I + c Rᵀ (...) R) R) W`.

`R` blurs and halves a picture, which favours the smooth changes that the gradient, dominated by fine detail, neglects.
`W` weighs each pixel, and holds back regions where the gradient has been large.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 5
_GAIN = 4 * 2.6  # `c`. At 4, a smooth change would count as much at each level as at the one before.
_MEMORY = 0.9  # What is kept of the energy at each step.
_FLOOR = 0.05  # Of the energy, as a share of its mean.


def _halved(v: Tensor, axis: int) -> Tensor:
    """Every second value of `v` blurred by (1, 2, 1) / 4. A convolution would take many times the picture's memory."""
    v = v.movedim(axis, 0)
    coarse, odd = v[::2] * 0.5, v[1::2]
    coarse[: len(odd)].add_(odd, alpha=0.25)
    coarse[1:].add_(odd[: len(coarse) - 1], alpha=0.25)
    return coarse.movedim(0, axis)


def _spread(coarse: Tensor, onto: Tensor, axis: int, gain: float) -> Tensor:
    """Add the transpose of `_halved`."""
    coarse, v = coarse.movedim(axis, 0), onto.movedim(axis, 0)
    v[::2].add_(coarse, alpha=0.5 * gain)
    v[1::2].add_(coarse[: len(v) // 2], alpha=0.25 * gain)
    v[1:-1:2].add_(coarse[1:], alpha=0.25 * gain)
    return onto


def _pyramid(v: Tensor) -> list[Tensor]:
    levels = [v]
    while len(levels) <= _LEVELS and min(levels[-1].shape[2:]) > 1:
        levels.append(_halved(_halved(levels[-1], 2), 3))
    return levels


def weigh(energy: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The running mean of the gradient's square over patches, with this one added; and `W` for the patches."""
    patches = F.avg_pool2d(gradient.square().sum(1, keepdim=True), 4, ceil_mode=True)
    energy = energy * _MEMORY + (patches / patches.mean()).nan_to_num(1, 1)
    nearby = F.avg_pool2d(F.pad(energy, (1, 1, 1, 1), "replicate"), 3, 1)
    return energy, (nearby / nearby.mean() + _FLOOR).rsqrt()


def _at_pixels(weights: Tensor, v: Tensor) -> Tensor:
    return F.interpolate(weights, v.shape[2:], mode="bilinear")


def apply(v: Tensor, weights: Tensor) -> Tensor:
    """The guess times `v`, in the memory of `v`."""
    *finer, total = _pyramid(v.mul_(weights := _at_pixels(weights, v)))
    for level in reversed(finer):
        rows = _spread(total, total.new_zeros(*total.shape[:3], level.shape[3]), 3, 1)
        total = _spread(rows, level, 2, _GAIN)
    return total.mul_(weights)


def norm(v: Tensor, weights: Tensor) -> Tensor:
    """`v · apply(v)`, for half the work."""
    return torch.stack(
        [(u := level.flatten()) @ u * _GAIN**n for n, level in enumerate(_pyramid(v * _at_pixels(weights, v)))]
    ).sum()
