"""The options of style transfer, declared once for the function, the command and the page. Standard library only."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Literal, TypedDict, get_args

from demitasse._support.errors import InputError

LARGEST_SIZE = 16383  # WebP's limit, the least of the output formats'.
BACKBONES, STARTS = ("vgg16", "vgg19"), ("content", "noise")  # Any other is a file.
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_LARGEST_WEIGHT = 1e12
_LEAST_MEMORY = 10**6  # A smaller number has lost its unit.

File = str | os.PathLike[str]
Layers = str | Sequence[str] | Mapping[str, float] | None
Precision = Literal["auto", "float32", "bfloat16", "int16"]
Preprocess = Literal["torchvision", "caffe"]
Colors = Literal["style", "keep", "match"]
Pooling = Literal["max", "average"]
Method = Literal["wasserstein", "neighbors", "gram"]
Padding = Literal["reflect", "zero"]

# The options that define the loss, with the defaults of 0.2.0. Files that do not record them had these.
FIRST_OBJECTIVE: dict[str, Any] = {
    "content_weight": 1.0,
    "style_weight": 20.0,
    "tv_weight": 1.0,
    "content_layers": {"relu4_2": 1.0},
    "style_layers": {f"relu{block}_1": 0.2 for block in range(1, 6)},
    "method": "gram",
    "detail_weight": 0.0,
    "palette_weight": 0.0,
    "padding": "zero",
}

GROUPS = PICTURE, LOOK, MASKS, REUSE, LONG_RUNS, NETWORK, MACHINE = (
    "The picture", "The look", "Masks", "Settings from elsewhere", "Long runs", "The network", "The machine",
)  # fmt: skip


def _option(default: Any, group: str, kind: Any, word: str, description: str) -> Any:
    """`kind` is what the command reads the option as, and `word` stands for its value in the help."""
    return field(default=default, metadata={"group": group, "kind": kind, "word": word, "help": description})


def _choice(default: Any, group: str, choices: Any, description: str) -> Any:
    about = {"group": group, "kind": str, "word": "|".join(get_args(choices)), "help": description}
    return field(default=default, metadata=about | {"choices": (default, *get_args(choices))})


def _parsed(name: str, value: Any, special: str, number: type) -> Any:
    """The command gives text for an option that takes a number or a word."""
    if not isinstance(value, str):
        return value
    try:
        return word if (word := value.strip().lower()) == special else number(word)
    except ValueError:
        kind = "whole number" if number is int else "number"
        kind = "number of pixels, a width and height such as 640x480" if name == "size" else kind
        raise InputError(f"{name} must be a {kind}, or {special!r}; got {value!r}") from None


def _integer(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= int(value) <= most:
        raise InputError(f"{name} must be from {least} to {most}, got {value}")
    return int(value)


def _number(name: str, value: Any, least: float = 0, most: float = _LARGEST_WEIGHT) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not least <= float(value) <= most:
        raise InputError(f"{name} must be from {least:g} to {most:g}, got {value}")
    return float(value)


def _size(value: Any) -> int | str:
    if isinstance(value, str) and (sides := re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", value)):
        return "x".join(str(_integer("each side of size", int(side), 1, LARGEST_SIZE)) for side in sides.groups())
    if isinstance(value, list | tuple):
        raise TypeError(f"size must be a number, or text such as '640x480' with the width first; got {value!r}")
    size = _parsed("size", value, "full", int)
    return size if size == "full" else _integer("size", size, 1, LARGEST_SIZE)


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
    items: list[Any] = _items(layers) if isinstance(layers, Iterable) else [layers]
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"{name} must be names, such as relu2_2, got {layers!r}")
    pairs = layers.items() if isinstance(layers, Mapping) else [(*item.rsplit(":", 1), 1) for item in items]
    shares = _shares(name, [pair[1] for pair in pairs])
    found: dict[str, float] = {}
    for pair, share in zip(pairs, shares, strict=True):
        if share:
            found[str(pair[0])] = found.get(str(pair[0]), 0) + share
    return found


@dataclass(frozen=True)
class StyleOptions:
    """New options go at the end, as these can be given by position."""

    given: ClassVar[frozenset[str]] = frozenset()  # Which ones a user set, if only to their defaults: see `of`.

    size: int | str = _option(
        512,
        PICTURE,
        str,
        "PIXELS",
        "The long side of the picture, in pixels; full, for the photograph's own; or such as 640x480, to crop it.",
    )
    iterations: int | None = _option(
        None, LOOK, str, "N", "Steps at the final size. By default, or with auto, until it stops improving."
    )
    scales: int | None = _option(
        None, LOOK, str, "N", "Number of sizes to work through, each twice the last. By default, auto."
    )
    content_weight: float = _option(1.0, LOOK, float, "WEIGHT", "How closely to keep to the photograph.")
    style_weight: float = _option(20.0, LOOK, float, "WEIGHT", "How strongly to apply the style.")
    tv_weight: float = _option(1.0, LOOK, float, "WEIGHT", "How much to smooth.")
    style_scale: float = _option(
        1.0, LOOK, float, "FACTOR", "The size of the strokes: the painting's long side over the picture's."
    )
    backbone: File = _option(
        "vgg16", NETWORK, str, "NAME", "vgg16, vgg19, a .safetensors or .pth file of either, or a Caffe .prototxt."
    )
    precision: Precision = _choice(
        "auto",
        MACHINE,
        Precision,
        "Number format of the network. auto is bfloat16 on a GPU, or int16 on a CPU, where that is quicker.",
    )
    device: Any = _option(
        None, MACHINE, str, "NAME", "Such as cpu, cuda:1 or mps. By default, a GPU that passes a check, or the CPU."
    )
    max_memory: int | str | None = _option(
        None, MACHINE, str, "SIZE", "Memory limit, such as 4GB; by default, auto. Larger pictures are painted in tiles."
    )
    seed: int = _option(0, LOOK, int, "N", "Random seed for the starting noise.")
    preprocess: Preprocess | None = _choice(
        None, NETWORK, Preprocess, "The input convention that a backbone file was trained with."
    )
    backbone_weights: File | None = _option(
        None, NETWORK, Path, "FILE", "The weights of a Caffe backbone. By default, the .caffemodel beside it."
    )
    blend: str | Sequence[float] | None = _option(
        None, LOOK, str, "WEIGHTS", "A weight for each painting, such as 3,1. By default, equal."
    )
    mask: Any = _option(
        None,
        MASKS,
        list[Path],
        "PICTURE",
        "A picture that is white where to paint, or a cut-out on a transparent ground: one, or one for each painting.",
    )
    colors: Colors = _choice(
        "style",
        LOOK,
        Colors,
        "The painting's colours (style), the photograph's (keep), or the painting recoloured (match).",
    )
    init: Any = _option("content", LOOK, str, "START", "What to start from: content, noise, or a picture.")
    content_layers: Layers = _option(
        None,
        NETWORK,
        str,
        "LAYERS",
        "Layers that define the content, with weights if you like: relu3_2,relu4_2:2. By default, relu4_2.",
    )
    style_layers: Layers = _option(
        None,
        NETWORK,
        str,
        "LAYERS",
        "Layers that define the style, with weights if you like: relu1_1,relu2_1:2. By default, relu1_1 to relu5_1.",
    )
    pooling: Pooling = _choice("max", NETWORK, Pooling, "Pooling in the network. Average pooling gives softer strokes.")
    resume: bool = _option(
        False, LONG_RUNS, bool, "", "Go on from the checkpoint beside the output, also with other iterations."
    )
    checkpoint_every: float = _option(20.0, LONG_RUNS, float, "SECONDS", "The seconds between checkpoints.")
    save_every: int | None = _option(
        None, LONG_RUNS, int, "N", "Write a numbered frame beside the output after every so many steps."
    )
    invert_mask: bool = _option(False, MASKS, bool, "", "Paint what the mask leaves out, and keep what it covers.")
    feather: float = _option(0.0, MASKS, float, "PIXELS", "Soften each mask's edge by so many of its own pixels.")
    dpi: float | None = _option(
        None,
        PICTURE,
        str,
        "DPI",
        "Pixels per inch in print. By default, or with auto, the photograph's print size is kept.",
    )
    overwrite: bool = _option(
        False, PICTURE, bool, "", "In an output folder, paint again the pictures that have other settings, or none."
    )
    like: File | None = _option(
        None, REUSE, Path, "PICTURE", "Take the settings of a picture that demitasse painted. Those that you give win."
    )
    config: File | None = _option(
        None,
        REUSE,
        Path,
        "FILE",
        "Take settings from a TOML file, with lines such as size = 800. Those that you give win.",
    )
    method: Method = _choice(
        "wasserstein",
        LOOK,
        Method,
        "The painting's texture all over (wasserstein), strokes along the forms (neighbors), or the classic (gram).",
    )
    detail_weight: float = _option(1.4, LOOK, float, "WEIGHT", "How sharply to keep the photograph's edges.")
    palette_weight: float = _option(100.0, LOOK, float, "WEIGHT", "How strictly to keep to the painting's colours.")
    padding: Padding = _choice(
        "reflect", NETWORK, Padding, "What the network sees past the picture's edges. Zeros leave a dull frame."
    )
    protect: Any = _option(
        None,
        MASKS,
        list[Path],
        "PICTURE",
        "A mask of where to keep the photograph's shapes and colours, as for a face: one, or several.",
    )
    seamless: bool = _option(False, LOOK, bool, "", "Make opposite edges join, so that the picture can be tiled.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "StyleOptions":
        options = cls(**given)
        object.__setattr__(options, "given", frozenset(name for name, value in given.items() if value is not None))
        return options

    def __post_init__(self) -> None:
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)
        for option in fields(self):
            choices, value = option.metadata.get("choices"), getattr(self, option.name)
            if choices and value not in choices:
                names = ", ".join(map(repr, option.metadata["word"].split("|")))
                raise InputError(f"{option.name} must be one of {names}, got {value!r}")
            if option.metadata["kind"] is bool and value not in (True, False):
                raise TypeError(f"{option.name} must be true or false, got {value!r}")
            if option.metadata["kind"] is Path and not isinstance(value, str | os.PathLike | None):
                raise TypeError(f"{option.name} must be a path, got {value!r}")
        if not isinstance(self.backbone, str | os.PathLike):
            raise TypeError(f"backbone must be a name or a path, got {self.backbone!r}")
        if self.long_side:
            self.style_size(self.long_side)
        _ = self.max_bytes

    def _normalised(self) -> dict[str, Any]:
        dpi = _parsed("dpi", self.dpi, "auto", float)
        found: dict[str, Any] = {"seed": _integer("seed", self.seed, 0, 2**63 - 1)}
        found["size"] = _size(self.size)
        found["dpi"] = None if dpi in (None, "auto") else _number("dpi", dpi, 1, 65535)
        for name, most in (("iterations", 10**9), ("scales", 10), ("save_every", 10**9)):
            count = _parsed(name, getattr(self, name), "auto", int)
            found[name] = None if count in (None, "auto") else _integer(name, count, 1, most)
        for name in (option.name for option in fields(self) if option.metadata["kind"] is float):
            found[name] = _number(name, getattr(self, name), 0, LARGEST_SIZE if name == "feather" else _LARGEST_WEIGHT)
        for name in ("content_layers", "style_layers"):
            if getattr(self, name) is not None:
                found[name] = layer_shares(name, getattr(self, name))
        found["blend"] = None if self.blend is None else _shares("blend", _items(self.blend))
        return found | {"mask": as_list(self.mask), "protect": as_list(self.protect)}

    @property
    def exact_size(self) -> tuple[int, int] | None:
        """The width and height, if `size` gives both."""
        width, _, height = str(self.size).partition("x")
        return (int(width), int(height)) if height else None

    @property
    def long_side(self) -> int | None:
        """None for the photograph's own."""
        return None if self.size == "full" else max(self.exact_size or [int(self.size)])

    def style_size(self, size: int) -> int:
        """The painting's long side, for a picture's."""
        if not 1 <= round(size * self.style_scale) <= LARGEST_SIZE:
            raise InputError(
                f"style_scale times size must be from 1 to {LARGEST_SIZE}, got {self.style_scale} × {size}"
            )
        return round(size * self.style_scale)

    @property
    def strength(self) -> float:
        """`style_weight` over its default. All that pulls towards the painting grows with it."""
        return self.style_weight / StyleOptions.style_weight

    @property
    def has_start_picture(self) -> bool:
        return not (isinstance(self.init, str) and self.init in STARTS)

    @property
    def max_bytes(self) -> float:
        if self.max_memory in (None, "auto"):
            return math.inf
        match = re.fullmatch(r"\s*(\d+\.?\d*)\s*((?:[kmgt]i?)?)b?\s*", str(self.max_memory).lower())
        if not match:
            raise InputError(f"max_memory must be a number of bytes or a size such as '4GB', got {self.max_memory!r}")
        if not match[2] and float(match[1]) < _LEAST_MEMORY:
            raise InputError(f"max_memory needs a unit, such as {match[1]}{'GB' if float(match[1]) < 500 else 'MB'}")
        return float(match[1]) * _UNITS[match[2]]


class StyleKeywords(TypedDict, total=False):
    """`StyleOptions` for type checkers, which cannot take `**options` from a dataclass. A test keeps the two alike."""

    size: int | str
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
    invert_mask: bool
    feather: float
    dpi: float | None
    overwrite: bool
    like: File | None
    config: File | None
    method: Method
    detail_weight: float
    palette_weight: float
    padding: Padding
    protect: Any
    seamless: bool


def as_list(given: Any) -> list[Any]:
    """None, one thing, or a list or tuple of them."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
