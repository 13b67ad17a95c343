"""`caffe.Net`."""

import os
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from demitasse._support.errors import InputError
from demitasse.backends.pool import CPU
from demitasse.caffe import mode
from demitasse.caffe.blob import Blob, Weight
from demitasse.caffe.passes import Pass
from demitasse.net import loading, parameters
from demitasse.net.formats import definition, sources
from demitasse.net.formats import weights as weight_files
from demitasse.net.formats.sources import Source
from demitasse.net.formats.weights import Array
from demitasse.net.graph import Node
from demitasse.net.layers.inputs import Input


class LayerView(NamedTuple):
    type: str
    blobs: list[Weight]


class _Range(NamedTuple):
    """What a forward over some layers reads and writes."""

    reads: list[tuple[int, Blob]]
    writes: list[tuple[int, Blob]]  # The last value of each blob.
    made: tuple[int, ...]
    is_repeatable: bool


class Net:
    """`Net(prototxt, weights, phase)`, or `Net(prototxt, phase, level=0, stages=None, weights=None)`."""

    def __init__(self, network_file: Source, *arguments: Any, **named: Any) -> None:
        has_weights_first = arguments and isinstance(arguments[0], str | os.PathLike | bytes)
        if has_weights_first:
            arguments, named = arguments[1:], named | {"weights": arguments[0]}
        self._load(network_file, *arguments, **named)
        graph = self._module.graph
        self._nodes, self._layer_names = graph.nodes, [node.layer.layer_name for node in graph.nodes]
        self.inputs, self.outputs = list(self._module.inputs), list(self._module.outputs)
        self.blob_loss_weights = OrderedDict((name, self._module.loss_weights.get(name, 0.0)) for name in graph.blobs)
        self.blobs = OrderedDict((name, Blob(loss_weight=weight)) for name, weight in self.blob_loss_weights.items())
        self._blob_names = list(self.blobs)
        self._weights: dict[int, Weight] = {}  # By the tensor's identity, which shared blobs have in common.
        self.layers = [LayerView(node.layer.layer_type, self._weights_of(node)) for node in graph.nodes]
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict((n, v.blobs) for n, v in zip(self._layer_names, self.layers, strict=True) if v.blobs)
        self.top_names = OrderedDict((node.layer.layer_name, self._names(node.outputs)) for node in graph.nodes)
        self.bottom_names = OrderedDict((node.layer.layer_name, self._names(node.inputs)) for node in graph.nodes)
        self._passes: list[Pass | None] = [None] * len(graph.nodes)
        self._ranges: dict[tuple[int, int], _Range] = {}
        self._varying = self._blobs(graph.varying_values())
        self._keeps_all, self._device = False, CPU
        self._executor = self._module.executor
        self._executor.weights_are_private = not any(
            node.layer.training for node in graph.nodes if not node.is_automatic
        )
        for name, shape in self._module.inputs.items():
            self.blobs[name].reshape(*(0,) if shape is None else shape)
        if None not in self._module.inputs.values():
            self.reshape()

    def _load(
        self,
        prototxt: Source,
        phase: int,
        level: int = 0,
        stages: Sequence[str] | None = None,
        weights: Source | None = None,
    ) -> None:
        if phase not in (0, 1):
            raise InputError(f"phase must be caffe.TRAIN or caffe.TEST, got {phase!r}")
        net = definition.read(prototxt, "test" if phase else "train", stages or (), level)
        self._module, complaint = loading.build(net, weights)
        if net.forces_backward:
            self._module.requires_grad_()
        if complaint:
            warnings.warn(f"{complaint}, so the fillers' values stay", stacklevel=3)

    def _names(self, values: Iterable[int]) -> list[str]:
        return [self._module.graph.names[value] for value in values]

    def _blobs(self, values: Iterable[int]) -> list[Blob]:
        return [self.blobs[name] for name in self._names(values)]

    def _weights_of(self, node: Node) -> list[Weight]:
        tensors = parameters.own_tensors(node.layer)
        return [self._weights.setdefault(id(x), Weight(x, self._unseal)) for x in tensors]

    def _before_a_change(self) -> None:
        """Of the weights. Blobs that no one has read are computed when someone does, which would then be wrong."""
        for done in filter(None, set(self._passes)):
            done.compute()
        self._executor.forget_weights()

    def _unseal(self) -> None:
        """The program is about to hold a weight, and can then change it at any time."""
        if not self._keeps_all or self._executor.weights_are_private:
            self._before_a_change()
        self._keeps_all, self._executor.weights_are_private = True, False

    def _index(self, name: str | None, default: int) -> int:
        if name is not None and name not in self._layer_names:
            raise InputError(f"the net has no layer {name!r}")
        return default if name is None else self._layer_names.index(name)

    def _range(self, start: int, end: int) -> _Range:
        if (start, end) not in self._ranges:
            nodes = self._nodes[start : end + 1]
            made = [value for node in nodes if not isinstance(node.layer, Input) for value in node.outputs]
            entering = sorted({value for node in nodes for value in node.inputs}.difference(made))
            # The copies of a Split share their source's memory in Caffe, so they see what a program wrote there.
            origins = {value: node.inputs[0] for node in self._nodes if node.is_automatic for value in node.outputs}
            reads = zip(entering, self._blobs(origins.get(value, value) for value in entering), strict=True)
            last = dict(zip(self._blobs(made), made, strict=True))
            writes = [(value, blob) for blob, value in last.items()]
            is_repeatable = all(node.layer.is_repeatable() for node in nodes)
            self._ranges[start, end] = _Range(list(reads), writes, tuple(made), is_repeatable)
        return self._ranges[start, end]

    def _move(self) -> None:
        if (device := mode.device()) != CPU or self._device != CPU:
            for weight in self._weights.values():  # In place, where Module.to would replace the buffers.
                weight.tensor.data = weight.tensor.data.to(device)
                weight.upload()
            self._module.to(device)
            self._device = device

    def _forward(self, start: int, end: int, wanted: Sequence[str] = ()) -> None:
        self._move()
        reads, writes, made, is_repeatable = self._range(start, end)
        given = {value: blob.values.tensor(blob.shape, self._device) for value, blob in reads}
        eager = {*map(self.blobs.__getitem__, wanted), *self._varying}
        done = Pass(self._executor, given, made)
        shapes = self._executor.check(given, made).shapes
        if self._keeps_all or not is_repeatable:
            done.compute(tapes=not is_repeatable)
        done.compute(value for value, blob in writes if blob.values.array is not None or blob in eager)
        compute = done.value
        for value, blob in writes:
            if value in done.values:
                blob.put(done.values[value])
            else:
                blob.defer(shapes[value], (compute, value))
        self._passes[start : end + 1] = [done] * (end + 1 - start)
        for weight in () if is_repeatable else self._weights.values():
            weight.download()

    def _fill(self, arrays: Mapping[str, ArrayLike], names: Sequence[str], side: str) -> None:
        if arrays and set(arrays) != set(names):
            raise InputError(f"the arguments {sorted(arrays)} do not match the net's {side}, {list(names)}")
        for name, given in arrays.items():
            blob, array = self.blobs[name], np.asarray(given)
            if side == "inputs" and array.shape != blob.shape and (array.ndim == len(blob.shape) or not blob.count):
                blob.reshape(*array.shape)
            (blob.values if side == "inputs" else blob.gradient).fill(blob.shape, array)

    def forward(
        self, blobs: Sequence[str] | None = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`. Gives the outputs, or the tops of `end`, and `blobs`."""
        first, last = self._index(start, 0), self._index(end, len(self._nodes) - 1)
        names = [*(self.outputs if end is None else self._names(self._nodes[last].outputs)), *(blobs or ())]
        self._fill(inputs, self.inputs, "inputs")
        self._forward(first, last, names)
        return {name: self.blobs[name].data for name in names}

    def backward(
        self, diffs: Sequence[str] | None = None, start: str | None = None, end: str | None = None, **tops: ArrayLike
    ) -> dict[str, Array]:
        """Take the diffs from the tops of `start` back to the bottoms of `end`, or to the inputs."""
        first, last = self._index(start, len(self._nodes) - 1), self._index(end, 0)
        self._fill(tops, self.outputs, "outputs")
        self._move()
        self._keeps_all = True
        for index in range(first, last - 1, -1):
            node, done = self._nodes[index], self._passes[index]
            if done is None and node.inputs and not all(top.gradient.is_zero for top in self._blobs(node.outputs)):
                raise InputError(f"layer {node.layer.layer_name!r} has had no forward, which a backward needs")
            if done and not isinstance(node.layer, Input):
                done.backward(node, self._blobs(node.inputs), self._blobs(node.outputs), self.layers[index].blobs)
        names = [*(self.inputs if end is None else self._names(self._nodes[last].inputs)), *(diffs or ())]
        return {name: self.blobs[name].diff for name in names}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: ArrayLike) -> dict[str, Array]:
        """`forward` over any number of samples, a batch at a time."""
        arrays = {name: np.asarray(array, np.float32) for name, array in inputs.items()}
        lengths = set(map(len, arrays.values()))
        if len(lengths) != 1 or not (total := lengths.pop()):
            raise InputError("forward_all needs the net's inputs, each with the same number of samples")
        batch, parts = self.blobs[self.inputs[0]].num or total, []
        for start in range(0, total, batch):
            padding = max(start + batch - total, 0)
            feed = {
                n: np.pad(a[start : start + batch], [(0, padding)] + [(0, 0)] * (a.ndim - 1)) for n, a in arrays.items()
            }
            results = self.forward(blobs, None, None, **feed).items()
            parts.append(
                {n: np.array(y[: batch - padding] if y.shape[:1] == (batch,) else y, ndmin=1) for n, y in results}
            )
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def reshape(self) -> None:
        """Give each blob the shape that follows from the inputs'. A forward does so too."""
        for name, shape in self._module.shapes(*(self.blobs[name].shape for name in self.inputs)).items():
            self.blobs[name].reshape(*shape)

    def clear_param_diffs(self) -> None:
        for weight in self._weights.values():
            weight.gradient.put(None)

    def copy_from(self, weights: Source) -> None:
        """Load the weights of the layers that the file has."""
        self._before_a_change()
        self._move()
        layers, source = [node.layer for node in self._nodes], sources.describe(weights, "weights")
        pairs = parameters.pair(layers, weight_files.read(weights))
        parameters.load(pairs, source)
        for weight in self._weights.values():
            weight.download()
        loaded = {id(x) for layer, _ in pairs for x in parameters.own_tensors(layer)}
        if lacking := [name for name, blobs in self.params.items() if any(id(b.tensor) not in loaded for b in blobs)]:
            warnings.warn(f"{loading.missing_weights(lacking, source)}, so the present values stay", stacklevel=2)

    load_hdf5 = copy_from

    def save(self, path: str | os.PathLike[str]) -> None:
        self._move()
        self._module.save(path)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"caffe.Net.{name} is not supported by demitasse")
