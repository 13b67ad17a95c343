"""The image that each size starts from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.options import StyleOptions
from demitasse.style.colours import Moments, luminance
from demitasse.style.io.tensors import Size, resized
from demitasse.style.losses.term import Targets

_RECOLOURED = 0.75  # At the default strength. The whole way loses the photograph's light and shade.
_AROUND = 2  # The pixels to each side that a bicubic enlargement reads.


def first(x: Tensor, targets: Targets, options: StyleOptions) -> Tensor:
    """With a palette term, each region of `x` goes towards the mean and covariance of its painting's colours."""
    if not options.palette_weight or options.has_start_picture:
        return x
    change, covered = torch.zeros_like(x), torch.zeros_like(x[:, :1])
    for region in targets.regions:
        mask = 1 if region.mask is None else region.mask
        covered += mask
        if region.colours is not None and region.weight:
            change += Moments.of(x, region.mask).moved_to(Moments.of_sample(region.colours), x).sub_(x).mul_(mask)
    change.div_(covered.clamp_(min=1e-6)).mul_(1 if targets.protected is None else 1 - targets.protected)
    return x.add_(change, alpha=min(_RECOLOURED * options.strength, 1)).clamp_(0, 1)


def _doubled(x: Tensor, size: Size, wraps: bool) -> Tensor:
    if not wraps or min(x.shape[2:]) < _AROUND:
        return resized(x, size)
    large = resized(F.pad(x, [_AROUND] * 4, "circular"), (size[0] + 4 * _AROUND, size[1] + 4 * _AROUND))
    return large[:, :, 2 * _AROUND : -2 * _AROUND, 2 * _AROUND : -2 * _AROUND].contiguous()


def enlarged(coarser: Tensor, targets: Targets, options: StyleOptions, is_fine: bool) -> Tensor:
    """It gets the luminance that the photograph gains here: for a detail term, or in a content term's place."""
    size = targets.width, targets.height
    x = _doubled(coarser, size, options.seamless)
    if targets.content is None or not (options.detail_weight or (is_fine and options.content_weight)):
        return x
    sharp = luminance(targets.content)
    blurred = _doubled(resized(sharp, (coarser.shape[3], coarser.shape[2])), size, options.seamless)
    return x.add_(sharp.sub_(blurred)).clamp_(0, 1)
