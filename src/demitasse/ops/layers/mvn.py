"""Mean-variance normalisation."""

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.ops import arguments as check
from demitasse.ops.arguments import Data
from demitasse.ops.layers.rescale import rescale

_FLOAT32_TINY = torch.finfo(torch.float32).tiny


def lower(normalize_variance: bool, across_channels: bool, eps: float) -> tuple[str, float, bool]:
    """Check the arguments of `mvn`, and give the spread, `eps` and `across` of the operation."""
    spread = "stdev" if check.flag("normalize_variance", normalize_variance) else "none"
    return spread, check.positive("eps", eps), check.flag("across_channels", across_channels)


def normalize(x: Tensor, spread: str, eps: float, across: bool) -> Tensor:
    """As Caffe's layer, which also takes planes of one value, and makes them 0."""
    if eps < _FLOAT32_TINY and x.dtype != torch.float64:
        eps = _FLOAT32_TINY  # Or a constant plane would be 0 / 0.
    return rescale.run((x,), (False, True, spread, eps, int(across), (0.0,), (1.0,), (0.0,), False, (), x.dtype))


def mvn(x: Data, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9) -> Data:
    """`(x - mean) / (std + eps)` over each plane of `(N, C, ...)`, or over each sample with `across_channels`.

    `std` is the population deviation. Without `normalize_variance` the result is `x - mean`. The first axis is
    always the batch, so pass one `(C, H, W)` picture as `x[None]`. In place of PyTorch's instance or group norm, whose
    `eps` keeps a constant plane's gradient small, use `demitasse.nn.InstanceNorm2d` or `GroupNorm`.

    >>> dt.mvn(torch.tensor([[[10000.0, 10001.0]]]))
    tensor([[[-1.,  1.]]])
    """
    data = check.tensor("x", x, 2)
    spread, eps, across = lower(normalize_variance, across_channels, eps)
    shape = data.shape
    if (len(shape) == 2 or shape[-1] == 1) and 0 < data.numel() == (shape[0] if across else shape[0] * shape[1]):
        advice = "" if across else ": pass across_channels=True to normalise each sample, such as a table's row"
        what = "sample" if across else "plane"
        raise InputError(f"each {what} of shape {tuple(shape)} holds one value, and would become 0{advice}")
    y = normalize(data, spread, eps, across)
    return check.like(x, y)
