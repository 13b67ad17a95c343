"""What is measured of the colours of images of `(N, 3, H, W)`, and done to them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_SAMPLED = 256**2  # The most colours in a sample.
_LUMA = 0.299, 0.587, 0.114
_LEAST_VARIANCE = 1e-4  # Keeps the noise of a grey or flat picture from being blown up into colours.


def luminance(x: Tensor) -> Tensor:
    red, green, blue = x.split(1, 1)  # The backward of three slices would fill three whole images.
    return red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]


def with_luminance(photo: Tensor, x: Tensor) -> Tensor:
    """The photograph's colours, as light or dark as `x`."""
    change = luminance(x).sub_(luminance(photo))
    return (photo + change).clamp_(0, 1)


def sample(x: Tensor, weights: Tensor | None = None) -> Tensor | None:
    """Some colours of a picture, `(K, 3)` on the CPU, each as often as it weighs. None if nothing weighs anything."""
    step = math.ceil(math.sqrt(x.shape[2] * x.shape[3] / _SAMPLED))
    colours = x[0, :, ::step, ::step].flatten(1).T.cpu()
    if weights is None:
        return colours.contiguous()
    running = weights[0, 0, ::step, ::step].flatten().cpu().double().cumsum(0)
    if not running[-1]:
        return None
    wanted = (torch.arange(len(running), device="cpu").double() + 0.5) * (running[-1] / len(running))
    return colours[torch.searchsorted(running, wanted)]


def thinned(colours: Tensor, share: float) -> Tensor:
    """A sample's rows, evenly left out or repeated to make up a share of a full one."""
    count = math.ceil(_SAMPLED * share)
    return colours[torch.arange(count, device="cpu") * len(colours) // count]


class Moments(NamedTuple):
    """The mean of some colours, and the square root of their covariance."""

    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, x: Tensor, weights: Tensor | None = None) -> "Moments":
        """Of a picture's pixels, by their weights if any has one."""
        colours = sample(x, weights)
        return cls.of_sample(colours) if colours is not None else cls.of(x)

    @classmethod
    def of_sample(cls, colours: Tensor) -> "Moments":
        variances, axes = torch.linalg.eigh(colours.double().T.cov(correction=0))
        return cls(colours.double().mean(0), axes * (variances.clamp(min=0) + _LEAST_VARIANCE).sqrt() @ axes.T)

    def moved_to(self, other: "Moments", x: Tensor) -> Tensor:
        """A picture with these moments, given the other's."""
        matrix = other.spread @ self.spread.inverse()
        offset = (other.mean - matrix @ self.mean).to(x)[:, None]
        return torch.addmm(offset, matrix.to(x), x.reshape(3, -1)).clamp_(0, 1).view(x.shape)
