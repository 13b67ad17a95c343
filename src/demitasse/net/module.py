"""A Caffe net as a PyTorch module."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from demitasse._support.errors import InputError
from demitasse._support.torch_private import submodules, tensor_tables
from demitasse.net import compiled, parameters
from demitasse.net.executor import Executor
from demitasse.net.formats import weights
from demitasse.net.formats.definition import Definition
from demitasse.net.formats.weights import Stored
from demitasse.net.graph import Graph, Kinds, make_layers
from demitasse.net.layer_dict import LayerDict
from demitasse.net.layers.inputs import Input
from demitasse.net.limits import Shape
from demitasse.ops import arguments as check


def listed(names: Sequence[str], most: int = 8) -> str:
    first = ", ".join(map(repr, names[:most]))
    return f"{first} and {len(names) - most} more" if len(names) > most else first


class Net(torch.nn.Module):
    """What `load` gives. Call it with its inputs, in order or by name, for a dict of its outputs.

    `inputs` maps each input's name to the shape in the prototxt, if there is one; `outputs` lists the outputs' names,
    and `blobs` all names. `layers` holds the layers by name, with `_` for `.` and added to a name that is taken.
    """

    def __init__(self, net: Definition, stored: Sequence[Stored], source: str, kinds: Kinds) -> None:
        super().__init__()
        self.name, self.training = net.name, net.is_training
        layers = make_layers(net.entries, net.is_training, kinds)
        graph = Graph(layers, net.entries)
        self.layers = LayerDict(graph)
        self.handle = compiled.handle(self)
        self.register_buffer("_like", torch.empty(0, dtype=torch.float32), persistent=False)
        self.inputs: dict[str, Shape | None] = {}
        self.input_values: dict[str, int] = {}
        for node in graph.nodes:
            if isinstance(layer := node.layer, Input):
                with layer.blamed:
                    self.inputs.update(zip(layer.top_names, layer.usual_shapes(), strict=True))
                self.input_values.update(zip(layer.top_names, node.outputs, strict=True))
        self.outputs, self.blobs = list(graph.outputs), list(graph.blobs)
        self.loss_weights = {graph.names[value]: weight for value, weight in graph.loss_weights.items()}
        written = [
            Stored(entry.message.name, list(map(weights.to_array, entry.message.blobs))) for entry in net.entries
        ]
        pairs = parameters.pair(layers, [*stored, *(entry for entry in written if entry.blobs)])
        for layer, entry in pairs:
            layer.expect(len(entry.blobs))
        parameters.share(layers, net.entries)
        parameters.load(pairs, source or net.source)

    @property
    def executor(self) -> Executor:
        return submodules(self)["layers"].current_executor()

    @property
    def graph(self) -> Graph:
        return self.executor.graph

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "layers" and not isinstance(value, LayerDict | None):
            raise TypeError("a net's layers are replaced one by one, as in net.layers[name] = module")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.handle = compiled.handle(self)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for weight in self.parameters():  # PyTorch's own refuses weights that have no shape yet.
            weight.requires_grad = requires_grad
        return self

    def lacking_weights(self) -> list[str]:
        """The layers whose weights have been neither loaded nor filled."""
        layers = (node.layer for node in self.graph.nodes)
        return [layer.layer_name for layer in layers if any(map(is_lazy, parameters.own_tensors(layer)))]

    def shapes(self, *inputs: Shape, **named: Shape) -> dict[str, Shape]:
        """The shape of each blob, for inputs of the given shapes, or else of those in the prototxt."""
        known = {name: shape for name, shape in self.inputs.items() if shape is not None} | self._by_name(inputs, named)
        given = {self.input_values[name]: tuple(shape) for name, shape in known.items()}
        found = self.executor.shapes(given, tuple(range(len(self.graph.names))))
        return {name: found[value] for name, value in self.graph.blobs.items()}

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.inputs, inputs, strict=False))
        if not named and len(given) == len(inputs):
            return given
        if len(given) < len(inputs) or not named.keys() <= self.inputs.keys() - given.keys():
            by_position = [f"{len(inputs)} by position"] if inputs else []
            got = ", ".join([*by_position, *map(repr, named)])
            raise TypeError(f"the net's inputs are {listed(list(self.inputs)) or 'none'}, but it got {got}")
        return given | dict(named)

    def as_input(self, name: str, x: Any) -> Tensor:
        """A tensor or an array, on the net's device and of its type."""
        return check.tensor(f"the input {name!r}", x, 0).to(tensor_tables(self)[1]["_like"])

    def forward(self, /, *inputs: Any, outputs: str | Sequence[str] | None = None, **named: Any) -> dict[str, Tensor]:
        """`outputs` names any blobs to give in place of the net's outputs. Only the layers that they need are run."""
        names = self.outputs if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        executor = self.executor
        blobs = executor.graph.blobs
        if unknown := [name for name in names if name not in blobs]:
            raise InputError(f"the net has no blob {listed(unknown)}; its `blobs` lists those that it has")
        given = {self.input_values[name]: self.as_input(name, x) for name, x in self._by_name(inputs, named).items()}
        keep = [blobs[name] for name in names]
        if torch.compiler.is_compiling():
            tops = compiled.run(self, given, keep)
        else:
            tops = executor.run(given, keep, contiguous=all(map(Tensor.is_contiguous, given.values())))
        return dict(zip(names, tops, strict=True))

    def loss(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """What Caffe would minimise, from the result of a call: the outputs, summed by their `loss_weights`."""
        if not self.loss_weights:
            raise InputError("the net has no loss layer, and no top with a loss_weight")
        return torch.stack([weight * outputs[name].sum() for name, weight in self.loss_weights.items()]).sum()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights as a `.caffemodel`."""
        weights.write(Path(path), parameters.stored(self.layers.current_layers()))
