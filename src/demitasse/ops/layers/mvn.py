"""Mean-variance normalisation."""

import torch

from demitasse.ops import arguments as check
from demitasse.ops.arguments import Data
from demitasse.ops.layers.planes import rescale

_FLOAT32_TINY = torch.finfo(torch.float32).tiny


def lower(normalize_variance: bool, across_channels: bool, eps: float) -> tuple[str, float, bool]:
    """Check the arguments of `mvn`, and give the spread, `eps` and `across` of the operation."""
    spread = "stdev" if check.flag("normalize_variance", normalize_variance) else "none"
    return spread, check.positive("eps", eps), check.flag("across_channels", across_channels)


def mvn(x: Data, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9) -> Data:
    """`(x - mean) / (std + eps)` over each plane of `(N, C, ...)`, or over each sample with `across_channels`.

    `std` is the population deviation. Without `normalize_variance` the result is `x - mean`.

    >>> dt.mvn(torch.tensor([[[10000.0, 10001.0]]]))
    tensor([[[-1.,  1.]]])
    """
    data = check.tensor("x", x, 2)
    spread, eps, across = lower(normalize_variance, across_channels, eps)
    if eps < _FLOAT32_TINY and data.dtype != torch.float64:
        eps = _FLOAT32_TINY  # Or a constant plane would be 0 / 0.
    arguments = False, True, spread, eps, across, (0.0,), (1.0,), (0.0,), (), data.dtype
    return check.like(x, rescale.run((data,), arguments))
