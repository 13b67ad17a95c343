"""The options of style transfer, declared once for the function, the command and the page. Standard library only."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from demitasse._support.errors import InputError

LARGEST_SIZE = 16383  # WebP's limit, the least of the output formats'.
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_LARGEST_WEIGHT = 1e12

File = str | os.PathLike[str]
Layers = str | Sequence[str] | Mapping[str, float] | None
Precision = Literal["auto", "float32", "bfloat16"]
Preprocess = Literal["torchvision", "caffe"]
Colors = Literal["style", "keep", "match"]
Pooling = Literal["max", "average"]


def _option(default: Any, kind: Any, description: str, *choices: str | None) -> Any:
    """`kind` is what the command reads the option as."""
    return field(default=default, metadata={"kind": kind, "help": description, "choices": choices})


def _integer(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= int(value) <= most:
        raise InputError(f"{name} must be from {least} to {most}, got {value}")
    return int(value)


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) <= _LARGEST_WEIGHT:
        raise InputError(f"{name} must be from 0 to 1e12, got {value}")
    return float(value)


def _items(value: Any) -> list[Any]:
    return (
        [item for item in re.split(r"[\s,]+", re.sub(r"\s*:\s*", ":", value)) if item]
        if isinstance(value, str)
        else list(value)
    )


def _shares(name: str, weights: Sequence[Any]) -> list[float]:
    """Weights, as numbers or as text, scaled to add up to 1."""
    try:
        numbers = [float(weight) if isinstance(weight, str) else weight for weight in weights]
    except ValueError:
        raise InputError(f"the weights in {name} must be numbers, got {', '.join(map(str, weights))}") from None
    if not (total := sum(_number(f"a weight in {name}", number) for number in numbers)):
        raise InputError(f"{name} needs a weight above 0")
    return [float(number) / total for number in numbers]


def layer_shares(name: str, layers: Layers) -> dict[str, float]:
    """From `"a,b:2"`, `["a", "b:2"]` or `{"a": 1, "b": 2}`."""
    pairs = layers.items() if isinstance(layers, Mapping) else [(*item.rsplit(":", 1), 1) for item in _items(layers)]
    shares = _shares(name, [pair[1] for pair in pairs])
    found: dict[str, float] = {}
    for pair, share in zip(pairs, shares, strict=True):
        if share:
            found[str(pair[0])] = found.get(str(pair[0]), 0) + share
    return found


@dataclass(frozen=True)
class StyleOptions:
    size: int | Literal["full"] = _option(
        512, str, "The long side of the picture, in pixels; or full, for the photograph's own."
    )
    iterations: int | None = _option(None, int, "Steps at the final size. By default, until it stops improving.")
    scales: int | None = _option(
        None, int, "Number of sizes to work through, each twice the last. By default, automatic."
    )
    content_weight: float = _option(1.0, float, "How closely to keep to the photograph.")
    style_weight: float = _option(20.0, float, "How strongly to apply the style.")
    tv_weight: float = _option(1.0, float, "How much to smooth.")
    style_scale: float = _option(1.0, float, "The size of the strokes: the painting's long side over the picture's.")
    backbone: File = _option("vgg16", str, "vgg16, vgg19, a .safetensors or .pth file of either, or a Caffe .prototxt.")
    precision: Precision = _option(
        "auto", str, "Number format of the network. auto is bfloat16 on a GPU that has it.", *get_args(Precision)
    )
    device: Any = _option(None, str, "A PyTorch device, such as cpu or cuda:1. By default, a GPU if there is one.")
    max_memory: int | str | None = _option(
        None, str, "Memory limit, such as 4GB. Larger pictures are painted in tiles."
    )
    seed: int = _option(0, int, "Random seed for the starting noise.")
    preprocess: Preprocess | None = _option(
        None, str, "The input convention that a backbone file was trained with.", None, *get_args(Preprocess)
    )
    backbone_weights: File | None = _option(
        None, Path, "The weights of a Caffe backbone. By default, the .caffemodel beside it."
    )
    blend: str | Sequence[float] | None = _option(None, str, "A weight for each style, such as 3,1. By default, equal.")
    mask: Any = _option(None, list[Path], "A picture that is white where to paint: one, or one for each style.")
    colors: Colors = _option(
        "style",
        str,
        "The painting's colours (style), the photograph's (keep), or the painting recoloured (match).",
        *get_args(Colors),
    )
    init: Any = _option("content", str, "What to start from: content, noise, or a picture.")
    content_layers: Layers = _option(
        None, str, "Layers that define the content, with weights if you like: relu3_2,relu4_2:2. Default: relu4_2."
    )
    style_layers: Layers = _option(
        None, str, "Layers that define the style, with weights if you like. Default: relu1_1,relu2_1,...,relu5_1."
    )
    pooling: Pooling = _option(
        "max", str, "Pooling in the network. Average pooling gives softer strokes.", *get_args(Pooling)
    )
    resume: bool = _option(False, bool, "Go on from the checkpoint beside the output.")
    checkpoint_every: float = _option(20.0, float, "The seconds between checkpoints.")
    save_every: int | None = _option(None, int, "Write a numbered frame beside the output after every so many steps.")

    def __post_init__(self) -> None:
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)
        for option in fields(self):
            choices, value = option.metadata["choices"], getattr(self, option.name)
            if choices and value not in choices:
                raise InputError(
                    f"{option.name} must be one of {', '.join(map(repr, filter(None, choices)))}, got {value!r}"
                )
        if not isinstance(self.backbone, str | os.PathLike):
            raise TypeError(f"backbone must be a name or a path, got {self.backbone!r}")
        if isinstance(self.size, int):
            self.style_size(self.size)
        _ = self.max_bytes

    def _normalised(self) -> dict[str, Any]:
        size = self.size.strip().lower() if isinstance(self.size, str) else self.size
        if isinstance(size, str) and size != "full" and not size.isdecimal():
            raise InputError(f"size must be a number of pixels, or 'full'; got {self.size!r}")
        found: dict[str, Any] = {"seed": _integer("seed", self.seed, 0, 2**63 - 1)}
        found["size"] = (
            size if size == "full" else _integer("size", int(size) if isinstance(size, str) else size, 1, LARGEST_SIZE)
        )
        for name, most in (("iterations", 10**9), ("scales", 10), ("save_every", 10**9)):
            if getattr(self, name) is not None:
                found[name] = _integer(name, getattr(self, name), 1, most)
        for name in ("content_weight", "style_weight", "tv_weight", "style_scale", "checkpoint_every"):
            found[name] = _number(name, getattr(self, name))
        for name in ("content_layers", "style_layers"):
            if getattr(self, name) is not None:
                found[name] = layer_shares(name, getattr(self, name))
        found["blend"] = None if self.blend is None else _shares("blend", _items(self.blend))
        return found | {"mask": as_list(self.mask)}

    def style_size(self, size: int) -> int:
        """The painting's long side, for a picture's."""
        if not 1 <= round(size * self.style_scale) <= LARGEST_SIZE:
            raise InputError(
                f"style_scale times size must be from 1 to {LARGEST_SIZE}, got {self.style_scale} × {size}"
            )
        return round(size * self.style_scale)

    @property
    def has_start_picture(self) -> bool:
        return not (isinstance(self.init, str) and self.init in ("content", "noise"))

    @property
    def max_bytes(self) -> float:
        if self.max_memory is None:
            return math.inf
        match = re.fullmatch(r"\s*(\d+\.?\d*)\s*((?:[kmgt]i?)?)b?\s*", str(self.max_memory).lower())
        if not match:
            raise InputError(f"max_memory must be a number of bytes or a size such as '4GB', got {self.max_memory!r}")
        return float(match[1]) * _UNITS[match[2]]


class StyleKeywords(TypedDict, total=False):
    """`StyleOptions` for type checkers, which cannot take `**options` from a dataclass. A test keeps the two alike."""

    size: int | Literal["full"]
    iterations: int | None
    scales: int | None
    content_weight: float
    style_weight: float
    tv_weight: float
    style_scale: float
    backbone: File
    precision: Precision
    device: Any
    max_memory: int | str | None
    seed: int
    preprocess: Preprocess | None
    backbone_weights: File | None
    blend: str | Sequence[float] | None
    mask: Any
    colors: Colors
    init: Any
    content_layers: Layers
    style_layers: Layers
    pooling: Pooling
    resume: bool
    checkpoint_every: float
    save_every: int | None


def as_list(given: Any) -> list[Any]:
    """None, one thing, or a list or tuple of them."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
