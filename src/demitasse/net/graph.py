"""How a net's layers are wired.

A *value* is a number that stands for one top of one layer. A layer that works in place makes a new value, and the
blob's name moves on to it: no tensor is ever changed.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from demitasse._support.errors import InputError
from demitasse.net import layers as _families  # noqa: F401  Registers the built-in types.
from demitasse.net.formats.definition import Entry
from demitasse.net.formats.schema import MESSAGES
from demitasse.net.layers.base import BUILT_IN, REGISTERED, Layer, type_key
from demitasse.net.layers.checks import Blame, require
from demitasse.net.layers.inputs import HDF5Output
from demitasse.net.layers.shaping import Split

Kinds = Mapping[str, type[Layer]]  # By `type_key`.


class Node(NamedTuple):
    layer: Any  # A `Layer`; or after fusion, a `FusedLayer` that stands for several.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    detached: tuple[int, ...] = ()  # The places of the bottoms that get no gradient.
    is_automatic: bool = False  # Whether it is a Split that Caffe would insert.


def _kind(entry: Entry, overrides: Kinds) -> type[Layer] | str:
    """The class of a layer, or the name that it lacks one under."""
    message, names = entry.message, [entry.message.type]
    if type_key(message.type) == "python":
        names = [f"{module}.{message.python_param.layer}" for module in ("__main__", message.python_param.module)]
    found = (table.get(type_key(name)) for table in (overrides, REGISTERED, BUILT_IN) for name in reversed(names))
    return next(filter(None, found), names[-1])


def _layer(entry: Entry, kind: type[Layer], is_training: bool) -> Layer:
    message = entry.message
    if kind.is_loss and not message.top:
        message.top.append(message.name)
    with Blame(message.name, message.type):
        for field in entry.unknown_fields if kind in BUILT_IN.values() else ():
            raise InputError(f"line {field.line} has the unknown field {field.name!r}, which could change its results")
        for field_name, sides in (("loss_weight", message.top), ("propagate_down", message.bottom)):
            given = len(getattr(message, field_name))
            require(given in (0, len(sides)), f"it has {given} of {field_name}, where it needs {len(sides)}")
        layer = kind(entry).train(message.phase == 0 if message.HasField("phase") else is_training)
        layer.setup()
    return layer


def make_layers(entries: Sequence[Entry], is_training: bool, overrides: Kinds) -> list[Layer]:
    kinds = [_kind(entry, overrides) for entry in entries]
    unknown = {kind: entry.message.name for kind, entry in zip(kinds, entries, strict=True) if isinstance(kind, str)}
    if unknown:
        listed = ", ".join(f"{kind!r} (as in {name!r})" for kind, name in unknown.items())
        raise InputError(
            f"these layer types are unknown: {listed}."
            f" To add one, put @demitasse.register_layer({next(iter(unknown))!r}) on a subclass of demitasse.Layer;"
            " a Python layer's module is never imported for you"
        )
    return [
        _layer(entry, kind, is_training)
        for entry, kind in zip(entries, kinds, strict=True)
        if not isinstance(kind, str)
    ]


class Graph:
    """`names[value]` is its blob's name, and `blobs[name]` that name's last value."""

    def __init__(self, layers: Sequence[Layer], entries: Sequence[Entry]) -> None:
        self.nodes: list[Node] = []
        self.names: list[str] = []
        self.loss_weights: dict[int, float] = {}
        self._wire(layers, entries)
        self._insert_splits()
        self.blobs = {self.names[value]: value for node in self.nodes for value in node.outputs}
        used = {value for node in self.nodes if not isinstance(node.layer, HDF5Output) for value in node.inputs}
        self.outputs = {name: value for name, value in sorted(self.blobs.items()) if value not in used}

    def with_layers(self, layers: Sequence[Layer]) -> "Graph":
        """The same wiring, with these in the places of the layers that are not automatic."""
        other, remaining = copy.copy(self), iter(layers)
        other.nodes = [node if node.is_automatic else node._replace(layer=next(remaining)) for node in self.nodes]
        return other

    def varying_values(self) -> set[int]:
        """Those whose shapes depend on the data."""
        found: set[int] = set()
        for node in self.nodes:
            if node.layer.varies or found.intersection(node.inputs):
                found.update(node.outputs)
        return found

    def _new_values(self, names: Sequence[str]) -> tuple[int, ...]:
        self.names += names
        return tuple(range(len(self.names) - len(names), len(self.names)))

    def _wire(self, layers: Sequence[Layer], entries: Sequence[Entry]) -> None:
        latest: dict[str, int] = {}
        for layer, (message, *_) in zip(layers, entries, strict=True):
            bottoms, tops = layer.bottom_names, layer.top_names
            with layer.blamed:
                for name in (name for name in bottoms if name not in latest):
                    raise InputError(f"its bottom {name!r} is not the top of any layer before it")
                for name in (name for name in tops if name in latest and name not in bottoms):
                    raise InputError(f"its top {name!r} is already the top of another layer")
                require(len(set(tops)) == len(tops), "two of its tops have one name")
            inputs, outputs = tuple(latest[name] for name in bottoms), self._new_values(tops)
            detached = tuple(place for place, flows in enumerate(message.propagate_down) if not flows)
            self.nodes.append(Node(layer, inputs, outputs, detached))
            latest.update(zip(tops, outputs, strict=True))
            weights = zip(outputs, message.loss_weight or ([1.0] if layer.is_loss else []), strict=False)
            self.loss_weights |= {value: weight for value, weight in weights if weight}

    def _insert_splits(self) -> None:
        """Give each use of a value a copy of its own, under Caffe's names. A loss weight counts as a use."""
        uses: dict[int, int] = defaultdict(int, dict.fromkeys(self.loss_weights, 1))
        for node in self.nodes:
            for value in node.inputs:
                uses[value] += 1
        nodes: list[Node] = []
        copies: dict[int, list[int]] = {}
        for node in self.nodes:
            nodes.append(node._replace(inputs=tuple(copies[v].pop() if v in copies else v for v in node.inputs)))
            for place, value in enumerate(node.outputs):
                if uses[value] > 1:
                    name = f"{self.names[value]}_{node.layer.layer_name}_{place}_split"
                    tops = [f"{name}_{index}" for index in range(uses[value])]
                    message = MESSAGES["LayerParameter"](name=name, type="Split", bottom=[self.names[value]], top=tops)
                    nodes.append(Node(Split(Entry(message)), (value,), self._new_values(tops), is_automatic=True))
                    copies[value] = list(reversed(nodes[-1].outputs))
                    if value in self.loss_weights:
                        self.loss_weights[copies[value].pop()] = self.loss_weights.pop(value)
        self.nodes = nodes
