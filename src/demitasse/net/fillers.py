"""The first values of weights."""

import math

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.net.formats.schema import MESSAGES, Settings, settings
from demitasse.net.limits import Shape, show


def constant(value: float) -> Settings:
    return settings(MESSAGES["FillerParameter"](value=value))


def _fan(filler: Settings, shape: Shape) -> float:
    count, (rows, columns) = math.prod(shape), (*shape, 1, 1)[:2]
    inputs, outputs = count / rows, count / columns
    return {"FAN_IN": inputs, "FAN_OUT": outputs, "AVERAGE": (inputs + outputs) / 2}[filler.variance_norm]


def _bilinear(shape: Shape) -> Tensor:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise InputError(f"the bilinear filler is for square kernels, not for {show(shape)}")
    half = math.ceil(shape[3] / 2)
    taps = (
        1
        - (
            torch.arange(shape[3], dtype=torch.float32, device="cpu") / half - (2 * half - 1 - half % 2) / (2 * half)
        ).abs()
    )
    return torch.outer(taps, taps).expand(shape).contiguous()


def fill(filler: Settings, shape: Shape) -> Tensor:
    """Random values come from PyTorch's generator."""
    x = torch.empty(shape, dtype=torch.float32, device="cpu")
    match filler.type.lower():
        case _ if not x.numel():
            return x
        case "constant":
            return x.fill_(filler.value)
        case "uniform":
            return x.uniform_(filler.min, filler.max)
        case "gaussian":
            x.normal_(filler.mean, filler.std)
            return x * (torch.rand_like(x) < filler.sparse / (*shape, 1)[0]) if filler.sparse >= 0 else x
        case "positive_unitball":
            rows = x.uniform_().view((*shape, 1)[0], -1)
            return (rows / rows.sum(1, keepdim=True)).view(shape)
        case "xavier":
            return x.uniform_(-1, 1).mul_(math.sqrt(3 / _fan(filler, shape)))
        case "msra":
            return x.normal_(0, math.sqrt(2 / _fan(filler, shape)))
        case "bilinear":
            return _bilinear(shape)
    raise InputError(f"the filler type {filler.type!r} is unknown")
