"""Rewrites the layers of a plan as fewer, fused steps that give the same values."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from demitasse.net import blocks, fused, steps
from demitasse.net.folding import Chain, Folded
from demitasse.net.graph import Node
from demitasse.net.layers import activations, arithmetic, detection, linear, normalisation, pooling, shaping
from demitasse.net.layers.base import Layer
from demitasse.net.layers.checks import count
from demitasse.net.limits import Shape

_LEAST_CHANNELS = 8  # For a chain without a convolution to gain from the kernels, whose vectors go along the channels.
_MOST_PHASES = 64  # Of a Deconvolution in groups, each of which is a launch.
# Exact types: a subclass may compute something else.
CONVOLUTIONS = linear.Convolution, linear.Depthwise
_ACTIVATIONS = activations.ReLU, activations.PReLU, activations.ReLU6
_AFFINES = normalisation.BatchNorm, arithmetic.Scale, arithmetic.Bias
# Those whose weights the steps keep copies of, and those whose weights they read in place.
FOLDED = (*CONVOLUTIONS, linear.Deconvolution, *_AFFINES, activations.PReLU)
READ = linear.InnerProduct, normalisation.Normalize


def _is_identity(layer: Layer) -> bool:
    return type(layer) in (shaping.Split, activations.Event) or (
        type(layer) is activations.Dropout and layer.p.scale_train
    )


def is_affine(layer: Layer) -> bool:
    """Whether it scales and shifts each channel by numbers of its own."""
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


def _is_activation(layer: Layer) -> bool:
    return type(layer) in _ACTIVATIONS


def _is_local_pooling(layer: Layer) -> bool:
    return type(layer) is pooling.Pooling and steps.Pool.suits(layer) and not layer.p.global_pooling


def _is_convolution(layer: Any) -> bool:
    if type(layer) not in (*CONVOLUTIONS, linear.Deconvolution) or (len(layer.bottom_names), layer.p.axis) != (1, 1):
        return False
    kernel, stride, _, dilation = layer.window
    has_few_phases = all(map(int.__le__, stride, kernel)) and (layer.groups == 1 or count(stride) <= _MOST_PHASES)
    return type(layer) in CONVOLUTIONS or (has_few_phases and dilation == (1, 1))


class Rewrite:
    """`nodes` replace the plan's, and `keep` the values that it kept. `shapes` are those of one call; of these, only
    the number of axes and of channels count. With `planar`, that is the layout in which the results are wanted."""

    def __init__(
        self,
        nodes: Sequence[Node],
        keep: Sequence[int],
        shapes: Mapping[int, Shape],
        fold: Callable[[Chain], Folded],
        planar: bool,
    ) -> None:
        self._shapes, self._fold = shapes, fold
        self._nodes: dict[int, Node] = {}  # By their place in the order.
        self.keep = self._drop_identities(nodes, keep)
        self._uses = Counter([*self.keep, *(value for node in self._nodes.values() for value in node.inputs)])
        self._consumers = {value: place for place, node in self._nodes.items() for value in node.inputs}
        self._makers = {value: place for place, node in self._nodes.items() for value in node.outputs}
        for place in list(self._nodes):
            if place in self._nodes and isinstance(self._nodes[place].layer, Layer):
                self._rewrite(place)
        self.nodes = blocks.gather([node for _, node in sorted(self._nodes.items())], self.keep, planar)

    def _drop_identities(self, nodes: Sequence[Node], keep: Sequence[int]) -> tuple[int, ...]:
        origins: dict[int, int] = {}
        for place, node in enumerate(nodes):
            inputs = tuple(origins.get(value, value) for value in node.inputs)
            if _is_identity(node.layer) and not node.detached:
                origins.update(dict.fromkeys(node.outputs, inputs[0]))
            else:
                self._nodes[place] = node._replace(inputs=inputs)
        return tuple(origins.get(value, value) for value in keep)

    def _maker(self, value: int, *kinds: type) -> Node | None:
        """The node that makes a value, if it is of one of the kinds and has nothing else to serve."""
        node = self._nodes.get(self._makers.get(value, -1))
        is_free = node and len(node.outputs) == self._uses[value] == 1 and not node.detached
        return node if is_free and node and type(node.layer) in kinds else None

    def _remove(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            del self._nodes[self._makers[node.outputs[0]]]

    def _follows_a_step(self, node: Node) -> bool:
        """A light layer gains only as a part of a block."""
        makers = (self._nodes.get(self._makers.get(value, -1)) for value in node.inputs)
        return any(maker and isinstance(maker.layer, steps.Step) for maker in makers)

    def _starts_a_chain(self, node: Node, shapes: Sequence[Shape]) -> bool:
        layer = node.layer
        if len(shapes[0]) != 4 or len(set(shapes)) > 1:
            return False
        is_light = (_is_activation(layer) or _is_sum(layer)) and self._follows_a_step(node)
        return _is_convolution(layer) or (shapes[0][1] >= _LEAST_CHANNELS and (is_light or is_affine(layer)))

    def _rewrite(self, place: int) -> None:
        node = self._nodes[place]
        layer, shapes = node.layer, [self._shapes[value] for value in node.inputs]
        if node.detached or not shapes:
            return
        kind, axes = steps.BY_TYPE.get(type(layer)), len(shapes[0])
        if self._starts_a_chain(node, shapes):
            self._chain(place)
        elif type(layer) is linear.InnerProduct and layer.p.axis == 1 and not layer.p.transpose:
            activation = self._absorb(taken := [(place, self._nodes.pop(place))], _is_activation)
            self._nodes[taken[-1][0]] = Node(fused.Multiply(layer, activation), node.inputs, taken[-1][1].outputs)
        elif type(layer) is shaping.Concat:
            joins = layer.axis == 1 and (axes == 4 or (axes == 2 and self._follows_a_step(node)))
            self._nodes[place] = self._join(node) if joins else self._priors(node) or self._heads(node) or node
        elif kind and kind.suits(layer, *shapes) and (kind is steps.Pool or self._follows_a_step(node)):
            self._nodes[place] = node._replace(layer=kind(layer))

    def _absorb(self, taken: list[tuple[int, Node]], fits: Callable[[Layer], bool]) -> Any:
        """Add the next layer to a chain, if it fits and nothing else needs the value between them."""
        (value,) = taken[-1][1].outputs
        place = self._consumers.get(value, -1)
        node = self._nodes.get(place)
        is_free = self._uses[value] == 1 and node and isinstance(node.layer, Layer) and not node.detached
        if is_free and node and fits(node.layer) and len({self._shapes[bottom] for bottom in node.inputs}) == 1:
            taken.append((place, self._nodes.pop(place)))
            return node.layer
        return None

    def _chain(self, place: int) -> None:
        """A convolution, affine layers, a sum, an activation and a pooling. Any can be missing."""
        taken = [(place, self._nodes.pop(place))]
        head, inputs, shape = taken[0][1].layer, taken[0][1].inputs, self._shapes[taken[0][1].outputs[0]]
        convolution, affines = head if _is_convolution(head) else None, [head] * is_affine(head)
        while (convolution or affines) and (layer := self._absorb(taken, is_affine)):
            affines.append(layer)
        takes_a_sum = (convolution or affines) and not isinstance(head, linear.Deconvolution)
        if takes_a_sum and self._absorb(taken, _is_sum):
            inputs += tuple({*taken[-1][1].inputs} - {*taken[-2][1].outputs})
        activation = head if _is_activation(head) else self._absorb(taken, _is_activation)
        pool = self._absorb(taken, _is_local_pooling)
        chain, (last, node) = Chain(convolution, tuple(affines), activation, shape[1]), taken[-1]
        outputs = node.outputs
        if outputs[0] in self.keep and outputs[0] in self._consumers:  # Saves adding up two gradients.
            outputs += (~outputs[0],)
            self.keep = tuple(~value if value == outputs[0] else value for value in self.keep)
        self._nodes[last] = Node(
            fused.Convolve(head, chain, self._fold(chain), pool and steps.Pool(pool), len(outputs)), inputs, outputs
        )

    def _priors(self, node: Node) -> Node | None:
        boxes = [
            box
            for value in node.inputs
            if (box := self._maker(value, detection.PriorBox, *detection.PriorBox.__subclasses__()))
        ]
        consumer = self._nodes.get(self._consumers.get(node.outputs[0], -1))
        # The result is kept between calls, so no caller may get hold of it.
        is_private = (
            self._uses[node.outputs[0]] == 1 and consumer and isinstance(consumer.layer, detection.DetectionOutput)
        )
        if len(boxes) < len(node.inputs) or not is_private:
            return None
        self._remove(boxes)
        inputs = tuple(value for box in boxes for value in box.inputs)
        return Node(blocks.Priors(node.layer, [box.layer for box in boxes]), inputs, node.outputs)

    def _heads(self, node: Node) -> Node | None:
        reshapes = [found for value in node.inputs if (found := self._maker(value, shaping.Flatten, shaping.Reshape))]
        permutes = [found for reshape in reshapes if (found := self._maker(reshape.inputs[0], shaping.Permute))]
        fitting = [p for p in permutes if p.layer.p.order == (0, 2, 3, 1) and len(self._shapes[p.inputs[0]]) == 4]
        if len(fitting) < len(node.inputs) or node.layer.axis != 1:
            return None
        self._remove([*reshapes, *permutes])
        views = [(permute.layer, reshape.layer) for permute, reshape in zip(permutes, reshapes, strict=True)]
        return Node(fused.Heads(node.layer, views), tuple(permute.inputs[0] for permute in permutes), node.outputs)

    def _join(self, node: Node) -> Node:
        makers = [self._maker(value, fused.Convolve) for value in node.inputs]
        parts = [maker if maker and not maker.layer.pool and len(maker.inputs) == 1 else None for maker in makers]
        self._remove(filter(None, parts))
        inputs = tuple(part.inputs[0] if part else value for part, value in zip(parts, node.inputs, strict=True))
        return Node(fused.Join(node.layer, [part.layer if part else None for part in parts]), inputs, node.outputs)
