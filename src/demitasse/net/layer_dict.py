"""`net.layers`: the layers by name, any of which a user can replace."""

from typing import Any, NoReturn

import torch

from demitasse._support.errors import InputError
from demitasse._support.torch_private import submodules
from demitasse.net.executor import Executor
from demitasse.net.graph import Graph
from demitasse.net.layers.base import Layer
from demitasse.net.layers.inputs import Input
from demitasse.net.replacement import Replacement


def _keys(layers: list[Layer]) -> list[str]:
    """The layers' names, with `_` for `.`, and added to one that is taken."""
    reserved, keys = torch.nn.ModuleDict(), dict[str, None]()
    latest: dict[str, str] = {}  # The last key of each name, so that a thousand namesakes are not each counted up.
    for layer in layers:
        name = layer.layer_name.replace(".", "_")
        key = latest.get(name, name)
        while not key or key in keys or hasattr(reserved, key):
            key += "_"
        latest[name], keys[key] = key, None
    return list(keys)


def _in_place_of(key: str, original: Layer, module: torch.nn.Module | None) -> Layer:
    if module is original:
        return original
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"the layer {key!r} can only be replaced by a module; torch.nn.Identity() does nothing")
    if isinstance(original, Input) or isinstance(module, Input):
        raise InputError(f"the layer {key!r} cannot be replaced: the net's inputs are those of its prototxt")
    if not isinstance(module, Layer):
        return Replacement(original, module)
    if (len(module.bottom_names), len(module.top_names)) != (len(original.bottom_names), len(original.top_names)):
        raise InputError(f"the layer {key!r} can only be replaced by one with as many bottoms and tops")
    return module


def _refuse_rewiring() -> NoReturn:
    raise TypeError(
        "a net's layers can be replaced, but not added or removed, as its prototxt wires them:"
        " edit the prototxt, or replace a layer by torch.nn.Identity() or a torch.nn.Sequential"
    )


class LayerDict(torch.nn.ModuleDict):
    """Its attributes are the layers, so it has as few others as it can."""

    def __init__(self, graph: Graph) -> None:
        layers = [node.layer for node in graph.nodes if not node.is_automatic]
        super().__init__(dict(zip(_keys(layers), layers, strict=True)))
        self.__names = {key: layer.layer_name for key, layer in zip(self, layers, strict=True)}
        # The modules, the graph's layers, and what runs it.
        self.__wired = list(self.values()), layers, Executor(graph)

    def current_executor(self) -> Executor:
        """It looks each time, as a module can be swapped in ways that no method of ours sees."""
        modules, _, executor = self.__wired
        if [*submodules(self).values()] == modules:
            return executor
        return self.__rewire(dict(self.items()))

    def current_layers(self) -> list[tuple[str, Layer]]:
        """Each with the name of its place in the prototxt."""
        self.current_executor()
        return list(zip(self.__names.values(), self.__wired[1], strict=True))

    def __rewire(self, modules: dict[str, Any]) -> Executor:
        if list(modules) != list(self.__names):
            _refuse_rewiring()
        earlier, layers, executor = self.__wired
        places = zip(modules.items(), earlier, layers, strict=True)
        layers = [layer if new is old else _in_place_of(key, layer, new) for (key, new), old, layer in places]
        executor = Executor(executor.graph.with_layers(layers), in_int16=executor.in_int16)
        self.__wired = list(modules.values()), layers, executor
        return executor

    def __is_wired(self) -> bool:
        return "_LayerDict__wired" in vars(self)

    def add_module(self, name: str, module: torch.nn.Module | None) -> None:
        if self.__is_wired():
            self.__rewire(dict(self.items()) | {name: module})
        super().add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__is_wired() and (name in self or isinstance(value, torch.nn.Module)):
            self.add_module(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self:
            _refuse_rewiring()
        super().__delattr__(name)

    def __delitem__(self, key: str) -> NoReturn:
        _refuse_rewiring()

    def clear(self) -> NoReturn:
        _refuse_rewiring()
