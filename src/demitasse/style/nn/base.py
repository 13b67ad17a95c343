"""What the modules share: frozen weights that follow the input, and a name by which a compiled graph finds them."""

from typing import Any

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.pool import CPU
from demitasse.net import compiled
from demitasse.options import StyleOptions
from demitasse.style.device import repeatable
from demitasse.style.features import encoder
from demitasse.style.features.encoder import Encoder


class FrozenModule(torch.nn.Module):
    """Its weights are no parameters, so that no optimiser, state dict or `to` touches them."""

    def __init__(self, options: StyleOptions) -> None:
        super().__init__()
        with repeatable(CPU):
            self._encoders = {(CPU, torch.float32): encoder.load(options, CPU)}
        self._stride = self._encoders[CPU, torch.float32].stride
        self.handle = compiled.handle(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encoders": {(CPU, torch.float32): self._encoders[CPU, torch.float32]}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.handle = compiled.handle(self)

    def encoder_on(self, device: torch.device, dtype: torch.dtype) -> Encoder:
        if (device, dtype) not in self._encoders:
            with repeatable(CPU):
                self._encoders[device, dtype] = self._encoders[CPU, torch.float32].copy_to(device, dtype)
        return self._encoders[device, dtype]

    def check(self, name: str, x: Tensor) -> None:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            kind = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"{name} must be a tensor of floats from 0 to 1, got {kind}")
        if x.ndim != 4 or x.shape[1] != 3 or not len(x):
            raise InputError(f"{name} must be a batch of RGB images, (N, 3, H, W), got the shape {tuple(x.shape)}")
        if min(x.shape[2], x.shape[3]) < self._stride:
            raise InputError(f"{name} needs {self._stride} px a side for these layers, got the shape {tuple(x.shape)}")


def autocast_type(x: Tensor) -> torch.dtype:
    """That of a convolution's result."""
    is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype
