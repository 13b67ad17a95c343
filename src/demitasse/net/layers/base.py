"""What every layer is, and the register of types."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from demitasse.backends.descriptions import POINT, Window
from demitasse.net import fillers
from demitasse.net.formats.definition import Entry
from demitasse.net.formats.schema import Settings, settings
from demitasse.net.layers.checks import MANY, Blame, require
from demitasse.net.limits import Shape

BUILT_IN: dict[str, "type[Layer]"] = {}
REGISTERED: dict[str, "type[Layer]"] = {}


class Blob(NamedTuple):
    """A tensor that a layer keeps, and that a weights file holds."""

    name: str
    filler: Settings
    is_trained: bool


class Layer(torch.nn.Module):
    """A type of Caffe layer. `forward` takes a tensor for each bottom, and gives one, or a tuple, for the tops.

    `self.settings` holds what the prototxt says, as `{"my_param": {"factor": 2.0}}`. A layer with weights names them
    with `declare` in `setup`, and gives their shapes in `sizes`. `shapes` is optional: by default the layer is run once
    on zeros for each new size of input.
    """

    names: tuple[str, ...] = ()  # Of a built-in type.
    section = ""  # The message that becomes `self.p`.
    bottoms, tops = (0, MANY), (0, MANY)  # How many, at least and at most.
    is_loss = False
    varies = False  # Whether the tops' shapes depend on the bottoms' values.
    large_padding: Shape = ()  # What a padded copy of its bottom adds to each of the last axes, if that is much.

    def __init__(self, entry: Entry) -> None:
        super().__init__()
        message = entry.message
        self.layer_name, self.layer_type = str(message.name), str(message.type)
        self.blamed = Blame(self.layer_name, self.layer_type)
        self.bottom_names, self.top_names = tuple(message.bottom), tuple(message.top)
        sections = {field.name: settings(v) for field, v in message.ListFields() if field.name.endswith("_param")}
        self.settings: dict[str, Any] = {name: section.written() for name, section in sections.items()}
        self.settings |= {field.name: field.value for field in entry.unknown_fields}
        self.p: Any = self.section and (sections.get(self.section) or settings(getattr(message, self.section)))
        self.declared: list[Blob] = []
        self.blob_shapes: list[Shape] | None = None  # Known from the first input on.
        self.stored_shapes: list[Shape] | None = None  # Of the blobs that were loaded,
        self.source = "the net"  # and where from.
        self.reshapes_shared = False
        for side, count, (least, most) in (
            ("bottom", len(message.bottom), self.bottoms),
            ("top", len(message.top), self.tops),
        ):
            expected = least if least == most else f"{least} or more" if most == MANY else f"{least} to {most}"
            require(least <= count <= most, f"it needs {expected} {side}s, but has {count}")

    def setup(self) -> None:
        """Check the settings, and declare the weights."""

    def declare(self, name: str, filler: Settings | float = 0.0, is_trained: bool = True) -> None:
        """Add a blob, as an attribute. A number for `filler` is its first value."""
        self.declared.append(
            Blob(name, filler if isinstance(filler, Settings) else fillers.constant(filler), is_trained)
        )
        if is_trained:
            self.register_parameter(name, torch.nn.UninitializedParameter(dtype=torch.float32))  # type: ignore[call-arg, arg-type]
        else:
            self.register_buffer(name, torch.nn.UninitializedBuffer(dtype=torch.float32))  # type: ignore[call-arg]

    def expect(self, blobs: int) -> None:
        """Hear how many blobs the weights file has, before they are loaded."""

    def sizes(self, *bottoms: Shape) -> Sequence[Shape]:
        """The shapes of the declared blobs."""
        return []

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        """The shapes of the tops. Raises `ValueError` for bottoms that do not fit."""
        like = next(iter(self.tensors()), torch.empty(0, dtype=torch.float32, device="cpu"))
        with torch.no_grad():
            return [tuple(top.shape) for top in as_tuple(self.forward(*map(like.new_zeros, bottoms)))]

    def flops(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        """Of the matrix products in a forward, with a multiplication and an addition counted as two."""
        return 0

    def receptive_window(self) -> Window | None:
        """The window that each pixel of its tops depends on; None if that is no fixed one, such as the whole image."""
        return None

    def is_repeatable(self) -> bool:
        """Whether running it again changes nothing and gives the same."""
        return bool(self.names)

    def tensors(self) -> list[Tensor]:
        """The blobs, in the order of their declaration. A shared one can have another shape in each layer."""
        own = [getattr(self, blob.name) for blob in self.declared]
        if self.blob_shapes is None:
            return own
        return [x if x.shape == shape else x.view(shape) for x, shape in zip(own, self.blob_shapes, strict=True)]

    def summary(self) -> str:
        """The settings that the prototxt gives, but for fillers."""

        def text(value: Any) -> str:
            if isinstance(value, Settings | dict):
                return f"{{{fields(value if isinstance(value, dict) else value.written())}}}"
            if isinstance(value, tuple | list):
                return text(value[0]) if len(value) == 1 else f"[{', '.join(map(text, value))}]"
            return f"{value:g}" if isinstance(value, float) else str(value)

        def fields(section: dict[str, Any]) -> str:
            return ", ".join(f"{name}={text(value)}" for name, value in section.items() if "filler" not in name)

        return ", ".join(filter(None, (fields(v) if isinstance(v, dict) else text(v) for v in self.settings.values())))

    def frozen(self) -> list[str]:
        """The names of the weights that take no gradient, as after `lr_mult: 0`."""
        return [name for name, weight in self.named_parameters(recurse=False) if not weight.requires_grad]

    def extra_repr(self) -> str:
        wiring, frozen = f"{', '.join(self.bottom_names)} → {', '.join(self.top_names)}".strip(), self.frozen()
        return "; ".join(filter(None, [wiring, self.summary(), f"frozen: {', '.join(frozen)}" if frozen else ""]))


class Elementwise(Layer):
    """One bottom, and one top of its shape."""

    bottoms = tops = 1, 1

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return bottoms[:1]


class Pointwise(Elementwise):
    """Each pixel of the top depends on that of the bottom alone."""

    def receptive_window(self) -> Window | None:
        return POINT


def as_tuple(tops: Any) -> tuple[Any, ...]:
    return tuple(tops) if isinstance(tops, (tuple, list)) else (tops,)


def type_key(name: str) -> str:
    """MyCaffe writes types in any case, some with underscores."""
    return name.lower().replace("_", "")


def built_in[Kind: type[Layer]](*names: str) -> Callable[[Kind], Kind]:
    def register(kind: Kind) -> Kind:
        kind.names = names
        BUILT_IN.update(dict.fromkeys(map(type_key, names), kind))
        return kind

    return register


def register_layer[Kind: type[Layer]](name: str) -> Callable[[Kind], Kind]:
    """A decorator that makes a subclass of `Layer` run the type `name`, in nets that are loaded later.

    It can replace a built-in type. For a `Python` layer, `name` is its `module.layer`.
    """

    def register(kind: Kind) -> Kind:
        if not (isinstance(kind, type) and issubclass(kind, Layer)):
            raise TypeError(f"register_layer takes a subclass of demitasse.Layer, got {kind!r}")
        REGISTERED[type_key(name)] = kind
        return kind

    return register
