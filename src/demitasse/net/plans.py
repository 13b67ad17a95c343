"""Which nodes a call needs, and whether its inputs fit them."""

from collections.abc import Collection, Mapping, Sequence

from demitasse import memory
from demitasse.net.graph import Node
from demitasse.net.layers.base import Layer
from demitasse.net.layers.checks import count
from demitasse.net.layers.inputs import Input
from demitasse.net.limits import Shape, check_blob
from demitasse.net.parameters import Fitting

Plan = list[tuple[Node, tuple[int, ...]]]  # Each node, with the values that nothing needs after it.
_UNCHECKED_BYTES = 1 << 28


def leading_to(nodes: Sequence[Node], given: Collection[int], keep: Collection[int], names: Sequence[str]) -> Plan:
    steps, needed = [], set(keep)
    for node in reversed(nodes):
        if wanted := [value for value in node.outputs if value in needed and value not in given]:
            if isinstance(node.layer, Input):
                raise ValueError(f"the input {names[wanted[0]]!r} is missing")
            steps.append((node, tuple({*node.inputs, *node.outputs} - needed)))
            needed.update(node.inputs)
    return steps[::-1]


def _tops(layer: Layer, bottoms: list[Shape], fitting: Fitting) -> list[Shape]:
    with layer.blamed:
        fitting.add(layer, bottoms)
    if type(layer).shapes is Layer.shapes:  # It finds them by running.
        fitting.finish()
    with layer.blamed:
        tops = list(map(tuple, layer.shapes(*bottoms)))
        if len(tops) != len(layer.top_names):
            raise ValueError(f"it gives {len(tops)} results for {len(layer.top_names)} tops")
        for shape in tops:
            if shape not in bottoms:
                check_blob("its top", shape)
    return tops


def shapes(plan: Plan, given: Mapping[int, Shape], names: Sequence[str]) -> dict[int, Shape]:
    found, fitting = dict(given), Fitting()
    for value, shape in given.items():
        check_blob(f"the input {names[value]!r}", shape)
    for (layer, inputs, outputs, _, _), _ in plan:
        found.update(zip(outputs, _tops(layer, [found[value] for value in inputs], fitting), strict=True))
    fitting.finish()
    return found


def _peak_bytes(plan: Plan, shapes: Mapping[int, Shape]) -> int:
    sizes, live, peak = {}, 0, 0
    for node, frees in plan:
        sizes.update({value: 0 if node.is_automatic else 4 * count(shapes[value]) for value in node.outputs})
        live += sum(sizes[value] for value in node.outputs)
        peak = max(peak, live)
        live -= sum(sizes.get(value, 0) for value in frees)
    return peak


def check_memory(plan: Plan, shapes: Mapping[int, Shape]) -> None:
    """Refuse what would have the system kill the process."""
    peak = _peak_bytes(plan, shapes) if 4 * sum(map(count, shapes.values())) > _UNCHECKED_BYTES else 0
    if peak > _UNCHECKED_BYTES and 2 * peak >= (free := memory.free_bytes()):
        raise ValueError(f"this input needs about {peak / 5e8:.1f} GB of memory, but {free / 1e9:.1f} GB is free")
