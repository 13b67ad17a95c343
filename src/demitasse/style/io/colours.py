"""Pictures as tensors of `(1, channels, H, W)` in [0, 1], and what is done to their colours."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from demitasse._support import deep
from demitasse._support.deep import Deep

Size = tuple[int, int]  # Width and height.
_LUMA = 0.299, 0.587, 0.114
_LEAST_VARIANCE = 1e-4  # Keeps the noise of a grey or flat picture from being blown up into colours.


def reduced(size: Size, reduction: int) -> Size:
    return round(size[0] / reduction), round(size[1] / reduction)


def resized(x: Tensor, size: Size) -> Tensor:
    if (x.shape[3], x.shape[2]) == size:
        return x
    return F.interpolate(x.cpu(), size[::-1], mode="bicubic", antialias=True).clamp_(0, 1).to(x.device).contiguous()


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


def with_luminance(photo: Tensor, x: Tensor) -> Tensor:
    """The photograph's colours, as light or dark as `x`."""
    change = sum((x[:, c : c + 1] - photo[:, c : c + 1]) * share for c, share in enumerate(_LUMA))
    return (photo + change).clamp_(0, 1)


class Palette(NamedTuple):
    """The mean of a picture's colours, and the square root of their covariance."""

    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, image: Image.Image) -> "Palette":
        sample = np.array(image.convert("RGBA").resize((256, 256), Image.Resampling.NEAREST)).reshape(-1, 4) / 255
        colours, weights = torch.from_numpy(sample[:, :3]), torch.from_numpy(sample[:, 3]) + 1e-12
        variances, axes = torch.linalg.eigh(colours.T.cov(correction=0, aweights=weights))
        return cls(weights @ colours / weights.sum(), axes * (variances.clamp(min=0) + _LEAST_VARIANCE).sqrt() @ axes.T)

    def moved_to(self, other: "Palette", x: Tensor) -> Tensor:
        """A picture of this palette, in the other."""
        matrix = other.spread @ self.spread.inverse()
        offset = (other.mean - matrix @ self.mean).to(x)[:, None]
        return torch.addmm(offset, matrix.to(x), x.reshape(3, -1)).clamp_(0, 1).view(x.shape)
