"""Which nodes of a graph lead from some values to others, and the one loop that runs them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor

from demitasse.net.graph import Node
from demitasse.net.layers.base import as_tuple
from demitasse.net.layers.checks import BLAMED, named

Values = tuple[int, ...]
Schedule = list[tuple[Node, Values]]  # Each node, with the values that nothing needs after it.
Call = Callable[[Node, list[Any]], Any]  # Gives a node's tops from its bottoms.


def leading_to(nodes: Sequence[Node], given: Collection[int], keep: Collection[int]) -> Schedule:
    schedule, needed, given = [], set(keep), set(given)
    for node in reversed(nodes):
        if any(value in needed and value not in given for value in node.outputs):
            schedule.append((node, tuple({*node.inputs, *node.outputs} - needed)))
            needed.update(node.inputs)
    return schedule[::-1]


def run(schedule: Schedule, values: dict[int, Any], call: Call | None = None) -> dict[int, Any]:
    """Add each node's tops to `values`, and drop what is no longer needed. An error comes to name its layer.

    The values are tensors; or a program's buffers, to plan it; or shapes, with a `call` that works on those.
    """
    for node, unneeded in schedule:
        bottoms = [values[value] for value in node.inputs]
        for place in node.detached:
            if isinstance(bottoms[place], Tensor):
                bottoms[place] = bottoms[place].detach()
        try:
            tops = call(node, bottoms) if call else node.layer(*bottoms)
        except BLAMED as error:
            raise named(error, node.layer) from error
        if len(tops := as_tuple(tops)) == len(node.outputs) == 1:  # Most are so, and `zip` is slow.
            values[node.outputs[0]] = tops[0]
        else:
            values.update(zip(node.outputs, tops, strict=True))
        for value in unneeded:
            del values[value]
    return values


def grouped(
    nodes: Sequence[Node],
    keep: Collection[int],
    belongs: Callable[[Node], bool],
    merge: Callable[[list[Node], Values, Values], Any],
) -> list[Node]:
    """Replace the nodes that belong by as few as can be. `merge(members, inputs, outputs)` gives each one's layer.

    The nodes go in rounds: first those that do not belong, then one group. Each takes the earliest round that it can.
    """
    origins: dict[int, tuple[int, bool]] = {}  # For a value: its round, and whether the group makes it.
    others: dict[int, list[Node]] = defaultdict(list)
    groups: dict[int, list[Node]] = defaultdict(list)
    leaving = set(keep)
    for node in nodes:
        is_member = belongs(node)
        sources = [origins[value] for value in node.inputs if value in origins]
        turn = max((earlier + (in_group and not is_member) for earlier, in_group in sources), default=0)
        (groups if is_member else others)[turn].append(node)
        leaving.update(value for value in node.inputs if not is_member or origins.get(value) != (turn, True))
        origins.update(dict.fromkeys(node.outputs, (turn, is_member)))
    result = []
    for turn in sorted({*others, *groups}):
        result += others[turn]
        if members := groups[turn]:
            inputs = tuple({v: None for node in members for v in node.inputs if origins.get(v) != (turn, True)})
            outputs = tuple(value for node in members for value in node.outputs if value in leaving)
            result.append(Node(merge(members, inputs, outputs), inputs, outputs))
    return result
