"""What `readNetFromCaffe` gives."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from demitasse._support.devices import cuda_or_cpu
from demitasse._support.errors import InputError
from demitasse.dnn import layers
from demitasse.net import loading, module
from demitasse.net.executor import Executor
from demitasse.net.formats import definition, sources, weights
from demitasse.net.formats.definition import Entry
from demitasse.net.formats.sources import Source
from demitasse.net.formats.weights import Array, Stored
from demitasse.net.fusion.block import Block
from demitasse.net.fusion.fused_layers import FusedLayer
from demitasse.net.graph import Node
from demitasse.net.layers.base import BUILT_IN, type_key
from demitasse.net.layers.inputs import Input

_CPU_FP16_TARGET = 10  # DNN_TARGET_CPU_FP16.
_CUDA_TARGETS = 6, 7  # DNN_TARGET_CUDA and DNN_TARGET_CUDA_FP16.


class Layer:
    """`blobs` gives copies, and can be assigned."""

    def __init__(self, entry: Entry, name: str, blobs: list[Array], on_change: Callable[[], None]) -> None:
        self.entry, self.name, self.type = entry, name, entry.message.type
        self.arrays, self._on_change = blobs, on_change

    @property
    def blobs(self) -> tuple[Array, ...]:
        return tuple(array.copy() for array in self.arrays)

    @blobs.setter
    def blobs(self, blobs: Sequence[ArrayLike]) -> None:
        self.arrays = [np.array(blob, np.float32, order="C") for blob in blobs]
        for field, section in self.entry.message.ListFields():  # As in OpenCV, the blobs say whether there is a bias.
            if field.name in ("convolution_param", "inner_product_param"):
                section.bias_term = len(blobs) > 1
        if type_key(self.type) == "scale":
            self.entry.message.scale_param.bias_term = len(blobs) + len(self.entry.message.bottom) > 2
        self._on_change()


def _is_input(entry: Entry) -> bool:
    return issubclass(BUILT_IN.get(type_key(entry.message.type), object), Input)


class _Built(NamedTuple):
    net: module.Net
    nodes: list[Node]  # One for each of the layers.
    executor: Executor


class Net:
    """The layers are made at the first `forward`, so that blobs can be assigned and types registered after loading."""

    def __init__(self, prototxt: Source, caffemodel: Source | None = None) -> None:
        self._definition = definition.read(prototxt)
        self._source = "the net" if caffemodel is None else sources.describe(caffemodel, "weights")
        stored: dict[str, deque[list[Array]]] = defaultdict(deque)
        for name, blobs, _ in [] if caffemodel is None else weights.read(caffemodel):
            stored[name].append(blobs)
        self._input_names = [top for entry in filter(_is_input, self._definition.entries) for top in entry.message.top]
        self._layers: list[Layer] = []
        seen: Counter[str] = Counter()
        for entry in (entry for entry in self._definition.entries if not _is_input(entry)):
            name = entry.message.name
            blobs = stored[name].popleft() if stored[name] else []
            shown = f"{name}_{seen[name]}" if seen[name] else name
            if entry.message.type == "Convolution" and entry.message.top:  # OpenCV names these after their tops.
                shown = entry.message.top[0]
            self._layers.append(Layer(entry, shown, blobs, self._reset))
            seen[name] += 1
        numbered = list(enumerate(self._layers, 1))[::-1]
        self._ids = {layer.entry.message.name: n for n, layer in numbered} | {layer.name: n for n, layer in numbered}
        self._inputs: dict[str, Tensor] = {}
        self._device, self._times = torch.device("cpu"), dict[Any, int]()
        self._in_int16 = False
        self._reset()

    def _reset(self) -> None:
        self._built: _Built | None = None

    def _build(self) -> _Built:
        stored = [Stored(layer.entry.message.name, layer.arrays) for layer in self._layers if layer.arrays]
        custom = {layer.entry.message.name: layer.arrays for layer in self._layers if layers.is_custom(layer.entry)}
        own = [entry for entry in stored if entry.name not in custom]
        net = loading.assemble(self._definition, own, self._source, layers.kinds(custom))
        if lacking := net.lacking_weights():
            raise InputError(f"{loading.missing_weights(lacking, self._source)}: assign them with getLayer(name).blobs")
        nodes = [node for node in net.graph.nodes if not node.is_automatic]
        nodes = [node for node, entry in zip(nodes, self._definition.entries, strict=True) if not _is_input(entry)]
        net.executor.weights_are_private = not any(node.layer.training for node in nodes)
        return _Built(net.requires_grad_(False).to(self._device), nodes, net.executor)

    def empty(self) -> bool:
        return not self._layers

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers)

    def getLayerId(self, layer: str) -> int:
        """From 1, without the inputs; -1 for an unknown name."""
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> Layer:
        number = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 1 <= number <= len(self._layers):
            raise InputError(f"the net has no layer {layerId!r}")
        return self._layers[number - 1]

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        makers: dict[str, int] = {}
        used: set[int | None] = set()
        for number, layer in enumerate(self._layers, 1):
            used.update(map(makers.get, layer.entry.message.bottom))
            makers.update(dict.fromkeys(layer.entry.message.top, number))
        return np.array([number for number in range(1, len(self._layers) + 1) if number not in used], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number - 1].name for number in self.getUnconnectedOutLayers())

    def setPreferableBackend(self, backendId: int) -> None:
        """Any is accepted, and changes nothing."""

    def setPreferableTarget(self, targetId: int) -> None:
        """A CUDA target takes the GPU, if PyTorch can use one. All others take the CPU: `CPU_FP16` in int16."""
        self._in_int16 = targetId == _CPU_FP16_TARGET
        self._device = cuda_or_cpu() if targetId in _CUDA_TARGETS else torch.device("cpu")
        if self._built:
            self._built.net.to(self._device)

    def setInput(self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike = 0) -> None:
        """The input becomes `(blob - mean) * scalefactor`. `mean` has a value for each channel, or else 0."""
        if (name or next(iter(self._input_names), "")) not in self._input_names:
            raise InputError(f"the net has no input {name!r}: its inputs are {self._input_names}")
        x = np.array(blob, np.float32, order="C")
        for channel, value in enumerate([mean] if type(mean) is int else np.ravel(mean)):
            if value and channel < (*x.shape, 0, 0)[1]:
                x[:, channel] -= value
        if scalefactor != 1:
            x *= np.float32(scalefactor)
        self._inputs[name or self._input_names[0]] = torch.from_numpy(x)

    def _timed(self, node: Node, bottoms: list[Tensor]) -> Any:
        start = time.perf_counter_ns()
        tops = node.layer.forward(*bottoms)
        self._times[node.layer] = time.perf_counter_ns() - start
        return tops

    def _value(self, name: str | None, net: module.Net, nodes: list[Node]) -> int:
        if name and name not in self._ids:
            if name not in net.graph.blobs:
                raise InputError(f"the net has no layer {name!r}")
            return net.graph.blobs[name]
        node = nodes[self._ids[name] - 1] if name else nodes[-1]
        return (node.outputs or node.inputs)[0]

    def forward(
        self, outputName: str | Sequence[str] | None = None, *, outBlobNames: Sequence[str] | None = None
    ) -> Any:
        """The first top of a layer, by default of the last; or for a list of layers, a tuple of those."""
        if self._built is None:
            self._built = self._build()
        net, nodes, executor = self._built
        executor.use_int16(self._in_int16)
        wanted = outputName if outBlobNames is None else outBlobNames
        names = [wanted] if wanted is None or isinstance(wanted, str) else wanted
        given = {net.input_values[name]: x.to(self._device) for name, x in self._inputs.items()}
        self._times.clear()
        tops = executor.run(given, [self._value(name, net, nodes) for name in names], self._timed, contiguous=True)
        arrays = tuple([np.array(y.numpy(force=True), order="C", ndmin=1) for y in tops])
        return arrays if names is wanted else arrays[0]

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The time of the last forward, and of each layer in it, in OpenCV's ticks."""
        import cv2

        times: Counter[Any] = Counter()
        for layer, nanoseconds in self._times.items():  # Layers that are fused count as the first of them.
            first = layer.layers[0] if isinstance(layer, FusedLayer) else layer
            times.update(layer.times() if isinstance(layer, Block) else {first: nanoseconds})
        ticks = np.array([times[node.layer] for node in self._built.nodes] if self._built else [], float)
        ticks *= cv2.getTickFrequency() / 1e9
        return int(ticks.sum()), ticks

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"dnn.Net.{name} is not supported by demitasse")
