"""Rewrites the layers of a plan as fewer, fused steps that give the same values."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from demitasse.net import fused
from demitasse.net.fused import Chain
from demitasse.net.graph import Node
from demitasse.net.layers import activations, arithmetic, linear, normalisation, pooling, shaping
from demitasse.net.layers.base import Layer
from demitasse.ops.inference import Convolution

# Exact types: a subclass may compute something else.
_CONVOLUTIONS = linear.Convolution, linear.Depthwise
_ACTIVATIONS = activations.ReLU, activations.PReLU, activations.ReLU6
FOLDED = (*_CONVOLUTIONS, normalisation.BatchNorm, arithmetic.Scale, arithmetic.Bias, activations.PReLU)


def _is_identity(layer: Layer) -> bool:
    return type(layer) in (shaping.Split, activations.Event) or (
        type(layer) is activations.Dropout and layer.p.scale_train
    )


def _is_affine(layer: Layer) -> bool:
    if type(layer) in (arithmetic.Scale, arithmetic.Bias):
        return (len(layer.bottom_names), layer.p.axis, layer.p.num_axes) == (1, 1, 1)
    return type(layer) is normalisation.BatchNorm and layer.is_repeatable()


def _is_sum(layer: Layer) -> bool:
    return (
        type(layer) is arithmetic.Eltwise
        and layer.p.operation == "SUM"
        and len(layer.bottom_names) == 2
        and {*layer.p.coeff} <= {1}
    )


def _is_pooling(layer: Layer) -> bool:
    return type(layer) is pooling.Pooling and layer.p.pool != "STOCHASTIC" and len(layer.top_names) == 1


class Rewrite:
    """`nodes` replace the plan's, and `keep` the values that it kept. `axes` has each value's number of axes."""

    def __init__(
        self, nodes: Sequence[Node], keep: Sequence[int], axes: Mapping[int, int], fold: Callable[[Chain], Convolution]
    ) -> None:
        self._axes, self._fold = axes, fold
        self._nodes: dict[int, Node] = {}  # By their place in the order.
        self.keep = self._drop_identities(nodes, keep)
        self._uses = Counter([*self.keep, *(value for node in self._nodes.values() for value in node.inputs)])
        self._consumers = {value: place for place, node in self._nodes.items() for value in node.inputs}
        for place in list(self._nodes):
            if place in self._nodes and isinstance(self._nodes[place].layer, Layer):
                self._rewrite(place)
        self.nodes = [node for _, node in sorted(self._nodes.items())]

    def _drop_identities(self, nodes: Sequence[Node], keep: Sequence[int]) -> tuple[int, ...]:
        origins: dict[int, int] = {}
        for place, node in enumerate(nodes):
            inputs = tuple(origins.get(value, value) for value in node.inputs)
            if _is_identity(node.layer) and not node.detached:
                origins.update(dict.fromkeys(node.outputs, inputs[0]))
            else:
                self._nodes[place] = node._replace(inputs=inputs)
        return tuple(origins.get(value, value) for value in keep)

    def _rewrite(self, place: int) -> None:
        node = self._nodes[place]
        layer: Any = node.layer
        if node.detached or not node.inputs or any(self._axes[value] != 4 for value in node.inputs):
            return
        if _is_affine(layer) or (type(layer) in _CONVOLUTIONS and len(node.inputs) == 1 and layer.p.axis == 1):
            self._chain(place)
        elif _is_pooling(layer):
            self._nodes[place] = node._replace(layer=fused.Pool(layer))
        elif type(layer) is shaping.Concat and layer.axis == 1:
            self._join(place)

    def _absorb(self, taken: list[tuple[int, Node]], fits: Callable[[Layer], bool]) -> Any:
        """Add the next layer to a chain, if it fits and nothing else needs the value between them."""
        (value,) = taken[-1][1].outputs
        place = self._consumers.get(value, -1)
        node = self._nodes.get(place)
        if self._uses[value] == 1 and node and isinstance(node.layer, Layer) and not node.detached and fits(node.layer):
            taken.append((place, self._nodes.pop(place)))
            return node.layer
        return None

    def _chain(self, place: int) -> None:
        taken = [(place, self._nodes.pop(place))]
        head: Any = taken[0][1].layer
        inputs, affines = taken[0][1].inputs, [head] * _is_affine(head)
        while layer := self._absorb(taken, _is_affine):
            affines.append(layer)
        if self._absorb(taken, _is_sum):
            inputs += tuple({*taken[-1][1].inputs} - {*taken[-2][1].outputs})
        activation = self._absorb(taken, lambda layer: type(layer) in _ACTIVATIONS)
        pool = self._absorb(taken, lambda layer: _is_pooling(layer) and not layer.p.global_pooling)
        chain, (last, node) = Chain(None if _is_affine(head) else head, tuple(affines), activation), taken[-1]
        outputs = node.outputs
        if twice := outputs[0] in self.keep and outputs[0] in self._consumers:  # Saves adding up two gradients.
            outputs += (~outputs[0],)
            self.keep = tuple(~value if value == outputs[0] else value for value in self.keep)
        self._nodes[last] = Node(fused.Convolve(head, chain, self._fold(chain), pool, twice), inputs, outputs)

    def _join(self, place: int) -> None:
        node, makers = self._nodes[place], {other.outputs: at for at, other in self._nodes.items()}
        parts: list[Any] = []
        inputs = list(node.inputs)
        for index, value in enumerate(node.inputs):
            maker = self._nodes.get(makers.get((value,), -1))
            joins = (
                maker and isinstance(maker.layer, fused.Convolve) and not maker.layer.pools and len(maker.inputs) == 1
            )
            parts.append(maker.layer if maker and joins and self._uses[value] == 1 else None)
            if parts[-1]:
                inputs[index] = self._nodes.pop(makers[value,]).inputs[0]
        if any(parts):
            self._nodes[place] = Node(fused.Join(node.layer, parts), tuple(inputs), node.outputs)
