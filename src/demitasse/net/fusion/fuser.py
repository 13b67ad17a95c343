"""Finds the runs of layers that one operation can do, and puts a `FusedLayer` in the place of each."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from demitasse.backends.descriptions import Convolution, Filters
from demitasse.net.fusion import folding
from demitasse.net.fusion.folding import Chain
from demitasse.net.fusion.fused_layers import (
    RULES,
    FusedConcat,
    FusedConvolution,
    FusedInnerProduct,
    FusedLayer,
    SingleLayer,
    Traits,
)
from demitasse.net.fusion.priors import Priors
from demitasse.net.graph import Node
from demitasse.net.layers import activations, arithmetic, detection, linear, pooling, shaping
from demitasse.net.layers.base import Layer
from demitasse.net.limits import Shape
from demitasse.net.schedule import Schedule
from demitasse.ops.nets.convolution import has_kernel

Fold = Callable[[Chain], tuple[Convolution, Filters]]
_LEAST_CHANNELS = 8  # For a chain without a convolution to gain from the kernels, whose vectors go along the channels.


def traits_of(nodes: Schedule, shapes: Mapping[int, Shape]) -> tuple[Any, ...]:
    """For each node, the fields of `Traits`; or None, where it has no bottom or top, or an empty one."""
    found: list[Any] = []
    for (_, inputs, outputs, _, is_automatic), _ in nodes:
        if is_automatic or not (inputs and outputs):
            found.append(None)
            continue
        bottom, top = shapes[inputs[0]], shapes[outputs[0]]
        are_equal, is_empty = True, False
        if len(inputs) + len(outputs) > 2:
            are_equal = len({shapes[value] for value in inputs}) == 1
            is_empty = any(0 in shapes[value] for value in inputs + outputs)
        if is_empty or 0 in bottom or 0 in top:
            found.append(None)
        else:
            found.append((len(bottom), len(top), top[1] if len(top) == 4 else 0, are_equal, top[:2] == bottom[:2]))
    return tuple(found)


def _is_identity(layer: Layer) -> bool:
    if type(layer) is activations.Dropout:
        return layer.p.scale_train
    return type(layer) in (shaping.Split, activations.Event)


def is_convolution(layer: Any) -> bool:
    if type(layer) not in folding.CONVOLUTIONS:
        return False
    return (len(layer.bottom_names), layer.p.axis) == (1, 1) and has_kernel(layer.convolution)


def _is_affine(layer: Any) -> bool:
    return type(layer) in folding.AFFINES and layer.scales_each_channel()


def _is_sum(layer: Layer) -> bool:
    is_pair = type(layer) is arithmetic.Eltwise and len(layer.bottom_names) == 2
    return is_pair and layer.p.operation == "SUM" and {*layer.p.coeff} <= {1}


def _is_activation(layer: Layer) -> bool:
    return type(layer) in folding.ACTIVATIONS


def _is_halving(layer: Any) -> bool:
    return type(layer) is pooling.Pooling and len(layer.top_names) == 1 and layer.pooling.halves


class Fuser:
    """`nodes` replace those that it was given, and `keep` the values that were to be kept."""

    def __init__(self, nodes: Sequence[Node], keep: Sequence[int], traits: Sequence[Any], fold: Fold) -> None:
        self._fold, self._traits = fold, [own and Traits(*own) for own in traits]
        self._nodes: dict[int, Node] = {}  # By their place in the order.
        keep = self._drop_identities(nodes, keep)
        self._kept, self._twins = set(keep), set[int]()
        self._uses = Counter([*keep, *(value for node in self._nodes.values() for value in node.inputs)])
        self._consumers = {value: place for place, node in self._nodes.items() for value in node.inputs}
        self._makers = {value: place for place, node in self._nodes.items() for value in node.outputs}
        for place in list(self._nodes):
            if self._is_free(place):
                self._fuse(place)
        self.nodes = [node for _, node in sorted(self._nodes.items())]
        self.keep = tuple(~value if value in self._twins else value for value in keep)

    def _drop_identities(self, nodes: Sequence[Node], keep: Sequence[int]) -> tuple[int, ...]:
        origins: dict[int, int] = {}
        for place, node in enumerate(nodes):
            inputs = tuple(origins.get(value, value) for value in node.inputs)
            if _is_identity(node.layer) and not node.detached:
                origins.update(dict.fromkeys(node.outputs, inputs[0]))
            else:
                self._nodes[place] = node._replace(inputs=inputs)
        return tuple(origins.get(value, value) for value in keep)

    def _is_free(self, place: int) -> bool:
        """Whether a layer is there that may yet be fused."""
        node = self._nodes.get(place)
        return bool(node and isinstance(node.layer, Layer) and not node.detached and self._traits[place])

    def _maker(self, value: int, kind: type) -> Node | None:
        """The node that makes a value, if it is of the kind and has nothing else to serve."""
        node = self._nodes.get(self._makers.get(value, -1))
        is_private = node and len(node.outputs) == self._uses[value] == 1 and not node.detached
        return node if is_private and node and isinstance(node.layer, kind) else None

    def _remove(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            del self._nodes[self._makers[node.outputs[0]]]

    def _follows_a_fused_layer(self, node: Node) -> bool:
        """A light layer gains only as a part of a block."""
        makers = (self._nodes.get(self._makers.get(value, -1)) for value in node.inputs)
        return any(maker and isinstance(maker.layer, FusedLayer) for maker in makers)

    def _starts_a_chain(self, node: Node, traits: Traits) -> bool:
        layer = node.layer
        if traits.axes != 4 or not traits.has_equal_bottoms:
            return False
        is_light = (_is_activation(layer) or _is_sum(layer)) and self._follows_a_fused_layer(node)
        return is_convolution(layer) or (traits.channels >= _LEAST_CHANNELS and (is_light or _is_affine(layer)))

    def _fuse(self, place: int) -> None:
        node, traits = self._nodes[place], self._traits[place]
        layer, rule = node.layer, RULES.get(type(node.layer))
        if self._starts_a_chain(node, traits):
            self._fuse_chain(place)
        elif type(layer) is linear.InnerProduct and layer.p.axis == 1 and not layer.p.transpose:
            activation = self._absorb(taken := [(place, self._nodes.pop(place))], _is_activation)
            self._nodes[taken[-1][0]] = Node(FusedInnerProduct(layer, activation), node.inputs, taken[-1][1].outputs)
        elif type(layer) is shaping.Concat:
            joins = layer.axis == 1 and (traits.axes == 4 or self._follows_a_fused_layer(node))
            self._nodes[place] = self._fused_concat(node) if joins else self._fused_priors(node) or node
        elif (
            rule
            and rule.applies(layer, traits)
            and (type(layer) is pooling.Pooling or self._follows_a_fused_layer(node))
        ):
            self._nodes[place] = node._replace(layer=SingleLayer(layer, rule))

    def _absorb(self, taken: list[tuple[int, Node]], fits: Callable[[Layer], bool]) -> Any:
        """Add the next layer to a chain, if it fits and nothing else needs the value between them."""
        (value,) = taken[-1][1].outputs
        place = self._consumers.get(value, -1)
        if self._uses[value] > 1 or not self._is_free(place):
            return None
        if not (fits(self._nodes[place].layer) and self._traits[place].has_equal_bottoms):
            return None
        taken.append((place, self._nodes.pop(place)))
        return taken[-1][1].layer

    def _fuse_chain(self, place: int) -> None:
        """A convolution, affine layers, a sum, an activation and a pooling. Any can be missing."""
        first = self._nodes.pop(place)
        taken, inputs = [(place, first)], first.inputs
        head = first.layer if is_convolution(first.layer) else None
        affines = [first.layer] if _is_affine(first.layer) else []
        while (head or affines) and (layer := self._absorb(taken, _is_affine)):
            affines.append(layer)
        if (head or affines) and not isinstance(head, linear.Deconvolution) and self._absorb(taken, _is_sum):
            inputs += tuple({*taken[-1][1].inputs} - {*taken[-2][1].outputs})
        activation = first.layer if _is_activation(first.layer) else self._absorb(taken, _is_activation)
        convolution, filters = self._fold(Chain(head, tuple(affines), activation, self._traits[place].channels))
        if pool := self._absorb(taken, _is_halving):
            convolution = convolution._replace(pooling=pool.pooling)
        last, (value,) = taken[-1][0], taken[-1][1].outputs
        twice = value in self._kept and value in self._consumers  # Saves adding up two gradients.
        if twice:
            self._twins.add(value)
        fused = FusedConvolution([node.layer for _, node in taken], convolution, filters, len(inputs) > 1, twice)
        self._nodes[last] = Node(fused, inputs, (value, ~value) if twice else (value,))

    def _fused_priors(self, node: Node) -> Node | None:
        boxes = [box for value in node.inputs if (box := self._maker(value, detection.PriorBox))]
        consumer = self._nodes.get(self._consumers.get(node.outputs[0], -1))
        # The result is kept between calls, so no caller may get hold of it.
        is_private = (
            consumer and isinstance(consumer.layer, detection.DetectionOutput) and self._uses[node.outputs[0]] == 1
        )
        if len(boxes) < len(node.inputs) or not is_private:
            return None
        self._remove(boxes)
        inputs = tuple(value for box in boxes for value in box.inputs)
        return Node(Priors(node.layer, [box.layer for box in boxes]), inputs, node.outputs)

    def _fused_concat(self, node: Node) -> Node:
        makers = [self._maker(value, FusedConvolution) for value in node.inputs]
        parts = [maker if maker and maker.layer.can_write_into_concat else None for maker in makers]
        self._remove(filter(None, parts))
        inputs = tuple(part.inputs[0] if part else value for part, value in zip(parts, node.inputs, strict=True))
        return Node(FusedConcat(node.layer, [part.layer if part else None for part in parts]), inputs, node.outputs)
