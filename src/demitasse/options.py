"""The options of style transfer, declared once for the function and the command. Standard library only."""

import math
import os
import re
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

LARGEST_SIZE = 16383  # WebP's limit, the least of the output formats'.
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def _option(default: Any, kind: type, description: str) -> Any:
    """`kind` is what the command reads the option as."""
    return field(default=default, metadata={"kind": kind, "help": description})


@dataclass(frozen=True)
class StyleOptions:
    size: int = _option(512, int, "The long side of the picture, in pixels.")
    iterations: int | None = _option(None, int, "Steps at the final size. By default, until it stops improving.")
    scales: int | None = _option(None, int, "Sizes to work through, each twice the last. By default, chosen.")
    content_weight: float = _option(1.0, float, "How closely to keep to the photograph.")
    style_weight: float = _option(20.0, float, "How strongly to apply the style.")
    tv_weight: float = _option(1.0, float, "How much to smooth.")
    style_scale: float = _option(1.0, float, "The size of the strokes: the painting's long side over the picture's.")
    backbone: str | os.PathLike[str] = _option("vgg16", str, "vgg16, vgg19, or a .safetensors or .pth file of either.")
    precision: str = _option("auto", str, "float32, bfloat16, or auto: bfloat16 on a GPU that has it.")
    device: Any = _option(None, str, "A PyTorch device, such as cpu or cuda:1. By default, a GPU if there is one.")
    max_memory: int | str | None = _option(
        None, str, "Refuse a run that needs more, such as 4GB. By default, what is free."
    )
    seed: int = _option(0, int, "Seeds the invisible noise that lets flat areas take up texture.")
    preprocess: str | None = _option(None, str, "What a backbone file expects: torchvision or caffe.")

    def __post_init__(self) -> None:
        self._check_integer("size", 1, LARGEST_SIZE)
        self._check_integer("seed", 0, 2**63 - 1)
        for name, most in (("iterations", 10**9), ("scales", 10)):
            if getattr(self, name) is not None:
                self._check_integer(name, 1, most)
        for name in ("content_weight", "style_weight", "tv_weight", "style_scale"):
            self._check_number(name)
        if not 1 <= self.style_size <= LARGEST_SIZE:
            raise ValueError(
                f"style_scale times size must be from 1 to {LARGEST_SIZE}, got {self.style_scale} × {self.size}"
            )
        if self.precision not in ("auto", "float32", "bfloat16"):
            raise ValueError(f"precision must be 'auto', 'float32' or 'bfloat16', got {self.precision!r}")
        if self.preprocess not in (None, "torchvision", "caffe"):
            raise ValueError(f"preprocess must be 'torchvision' or 'caffe', got {self.preprocess!r}")
        if not isinstance(self.backbone, str | os.PathLike):
            raise TypeError(f"backbone must be a name or a path, got {self.backbone!r}")
        _ = self.max_bytes

    def _check_integer(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        if not least <= int(value) <= most:
            raise ValueError(f"{name} must be from {least} to {most}, got {value}")
        object.__setattr__(self, name, int(value))

    def _check_number(self, name: str) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {value!r}")
        if not 0 <= float(value) <= 1e12:
            raise ValueError(f"{name} must be from 0 to 1e12, got {value}")
        object.__setattr__(self, name, float(value))

    @property
    def style_size(self) -> int:
        return round(self.size * self.style_scale)

    @property
    def max_bytes(self) -> float:
        if self.max_memory is None:
            return math.inf
        match = re.fullmatch(r"\s*(\d+\.?\d*)\s*((?:[kmgt]i?)?)b?\s*", str(self.max_memory).lower())
        if not match:
            raise ValueError(f"max_memory must be a number of bytes or a size such as '4GB', got {self.max_memory!r}")
        return float(match[1]) * _UNITS[match[2]]
