"""A first guess at the inverse Hessian of a picture's loss: `W (I + c Rᵀ (I + c Rᵀ (...) R) R) W`.

`R` blurs and halves a picture, which favours the smooth changes that the gradient, dominated by fine detail, neglects.
`W` weighs each pixel, and holds back regions where the gradient has been large.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 5
_GAIN = 4 * 2.6  # `c`. At 4, a smooth change would count as much at each level as at the one before.
_MEMORY = 0.9  # What is kept of the energy at each step.
_FLOOR = 0.05  # Of the energy, as a share of its mean.


@functools.cache
def _blur(device: torch.device) -> Tensor:
    taps = 0.5 - 0.25 * torch.arange(-1, 2, device=device).abs()
    return torch.outer(taps, taps)[None, None]


def _pyramid(v: Tensor) -> list[Tensor]:
    """The colours go along the batch, which PyTorch convolves faster than groups."""
    levels = [v.transpose(0, 1)]
    while len(levels) <= _LEVELS and min(levels[-1].shape[2:]) > 1:
        levels.append(F.conv2d(levels[-1], _blur(v.device), stride=2, padding=1))
    return levels


def weigh(energy: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The running mean of the gradient's square over patches, with this one added; and `W` from it."""
    patches = F.avg_pool2d(gradient.square().sum(1, keepdim=True), 4, ceil_mode=True)
    energy = energy * _MEMORY + (patches / patches.mean()).nan_to_num(1, 1)
    nearby = F.avg_pool2d(F.pad(energy, (1, 1, 1, 1), "replicate"), 3, 1)
    return energy, F.interpolate((nearby / nearby.mean() + _FLOOR).rsqrt(), gradient.shape[2:], mode="bilinear")


def apply(v: Tensor, weights: Tensor) -> Tensor:
    """The guess times `v`, in the memory of `v`."""
    *finer, total = _pyramid(v.mul_(weights))
    for level in reversed(finer):
        extra = [1 - side % 2 for side in level.shape[2:]]
        spread = F.conv_transpose2d(total, _blur(v.device), stride=2, padding=1, output_padding=extra)
        total = level.add_(spread, alpha=_GAIN)
    return total.transpose(0, 1).mul_(weights)


def norm(v: Tensor, weights: Tensor) -> Tensor:
    """`v · apply(v)`, for half the work."""
    return torch.stack([(u := level.flatten()) @ u * _GAIN**n for n, level in enumerate(_pyramid(v * weights))]).sum()
