"""Whether a call's inputs fit a net's layers, and the memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from demitasse._support import memory
from demitasse._support.errors import InputError
from demitasse.net import schedule
from demitasse.net.graph import Node
from demitasse.net.layers.base import Layer
from demitasse.net.layers.checks import count, padded_shape
from demitasse.net.limits import Shape, check_blob
from demitasse.net.parameters import Fitting
from demitasse.net.schedule import Schedule, Values

_UNCHECKED_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class Checked:
    """A kind of call, whose shapes have been found to fit."""

    given: Values
    keep: Values
    schedule: Schedule
    shapes: dict[int, Shape]


def infer(nodes: Schedule, given: Mapping[int, Shape], names: Sequence[str]) -> dict[int, Shape]:
    """The shapes of all values on the way. It checks them, and fills the weights that have no values yet."""
    found, fitting = dict(given), Fitting()

    def top_shapes(node: Node, bottoms: list[Shape]) -> list[Shape]:
        layer = node.layer
        if node.is_automatic:
            return bottoms * len(node.outputs)
        fitting.add(layer, bottoms)
        if type(layer).shapes is Layer.shapes:  # It finds them by running.
            fitting.finish()
        tops = list(map(tuple, layer.shapes(*bottoms)))
        if len(tops) != len(node.outputs):
            raise InputError(f"it gives {len(tops)} results for {len(node.outputs)} tops")
        for shape in tops:
            if shape not in bottoms:
                check_blob("its top", shape)
        return tops

    for value, shape in given.items():
        check_blob(f"the input {names[value]!r}", shape)
    schedule.run([(node, ()) for node, _ in nodes], found, top_shapes)
    fitting.finish()
    return found


def _padded_values(node: Node, shapes: Mapping[int, Shape]) -> int:
    """Those of the padded copy that a layer may make of its bottom."""
    padding = node.layer.large_padding
    return count(padded_shape(shapes[node.inputs[0]], padding)) if padding else 0


def _peak_bytes(nodes: Schedule, shapes: Mapping[int, Shape]) -> int:
    sizes, live, peak = {}, 0, 0
    for node, unneeded in nodes:
        sizes.update({value: 0 if node.is_automatic else count(shapes[value]) for value in node.outputs})
        live += sum(sizes[value] for value in node.outputs)
        peak = max(peak, live + _padded_values(node, shapes))
        live -= sum(sizes.get(value, 0) for value in unneeded)
    return 4 * peak


def check_memory(nodes: Schedule, shapes: Mapping[int, Shape]) -> None:
    """Refuse what would have the system kill the process."""
    if 4 * sum(map(count, shapes.values())) <= _UNCHECKED_BYTES and not any(
        node.layer.large_padding for node, _ in nodes
    ):
        return
    if (peak := _peak_bytes(nodes, shapes)) > _UNCHECKED_BYTES and 2 * peak >= (free := memory.free_bytes()):
        raise InputError(f"this input needs about {peak / 5e8:.1f} GB of memory, but {free / 1e9:.1f} GB is free")
