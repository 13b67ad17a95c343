"""Pictures as tensors of `(1, channels, H, W)` in [0, 1]."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from demitasse._support import deep
from demitasse._support.deep import Deep

Size = tuple[int, int]  # Width and height.
_JOIN = 0.08  # The share of a side over which an edge fades into the opposite one.


def reduced(size: Size, reduction: int) -> Size:
    return round(size[0] / reduction), round(size[1] / reduction)


def resized(x: Tensor, size: Size) -> Tensor:
    if (x.shape[3], x.shape[2]) == size:
        return x
    return F.interpolate(x.cpu(), size[::-1], mode="bicubic", antialias=True).clamp_(0, 1).to(x.device).contiguous()


def tileable(x: Tensor) -> Tensor:
    """Near each edge it fades into the mirror image of the opposite one, so that the two meet."""
    x = x.clone()
    for axis in (2, 3):
        lines = x.movedim(axis, -1)
        if count := min(math.ceil(_JOIN * lines.shape[-1]), lines.shape[-1] // 2):
            shares = 0.5 * (1 - torch.arange(count, dtype=x.dtype, device=x.device) / count).square()
            change = (lines[..., -count:].flip(-1) - lines[..., :count]) * shares
            lines[..., :count] += change
            lines[..., -count:] -= change.flip(-1)
    return x


def as_tensor(image: Image.Image | Deep, size: Size, device: torch.device) -> Tensor:
    if isinstance(image, Image.Image):
        pixels = np.atleast_3d(np.array(image.resize(size, Image.Resampling.LANCZOS)))
    else:
        pixels = deep.resized(image, size)
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()
    return planes.float().to(device).div_(np.iinfo(pixels.dtype).max)


def colours_and_alpha(image: Image.Image | Deep, size: Size, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Hidden colours become the mean of the visible ones."""
    values = as_tensor(image, size, device)
    if values.shape[1] == 3:
        return values, None
    colours, alpha = values[:, :3], values[:, 3:]
    mean = (colours * alpha).sum((2, 3), keepdim=True) / alpha.sum().clamp(min=1e-30)
    return torch.where(alpha > 0, colours, mean), alpha
