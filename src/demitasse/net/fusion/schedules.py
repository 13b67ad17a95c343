"""The fused schedules that have been made from one state of a net's weights."""

import functools
from typing import Any, NamedTuple

import torch

from demitasse.net import schedule
from demitasse.net.fusion.block import in_blocks
from demitasse.net.fusion.folding import Chain
from demitasse.net.fusion.fused_layers import FusedLayer
from demitasse.net.fusion.fuser import Fold, Fuser, traits_of
from demitasse.net.graph import Graph
from demitasse.net.schedule import Schedule, Values
from demitasse.net.shapes import Checked

_CACHED = 256


class FusedSchedule(NamedTuple):
    schedule: Schedule
    keep: Values
    sensitive: Values  # The given values in which an outlier would spoil other results than its own.


def _fuse(
    graph: Graph,
    fold: Fold,
    runs_programs: bool,
    given: Values,
    keep: Values,
    contiguous: bool,
    traits: tuple[Any, ...],
) -> FusedSchedule:
    with torch.inference_mode(False):
        fused = Fuser([node for node, _ in schedule.leading_to(graph.nodes, given, keep)], keep, traits, fold)
    mixing = [node for node in fused.nodes if isinstance(node.layer, FusedLayer) and node.layer.mixes_windows]
    upstream = schedule.leading_to(fused.nodes, given, [value for node in mixing for value in node.outputs])
    read = {value for node, _ in upstream for value in node.inputs}
    nodes = in_blocks(fused.nodes, fused.keep, contiguous) if runs_programs else fused.nodes
    return FusedSchedule(schedule.leading_to(nodes, given, fused.keep), fused.keep, tuple(read.intersection(given)))


class FusedSchedules:
    """`for_call(checked, contiguous)` gives a call's. Sizes with the same traits share one."""

    def __init__(self, graph: Graph, runs_programs: bool, fingerprint: object = None) -> None:
        self.fingerprint = fingerprint
        fold = functools.cache(Chain.folded)
        for_traits = functools.lru_cache(_CACHED)(functools.partial(_fuse, graph, fold, runs_programs))

        @functools.lru_cache(_CACHED)
        def for_call(checked: Checked, contiguous: bool) -> FusedSchedule:
            traits = traits_of([node for node, _ in checked.schedule], checked.shapes)
            fused = for_traits(checked.given, checked.keep, contiguous, traits)
            # Rows such as a detector's `im_info` hold numbers of very different sizes, and are no pictures.
            return fused._replace(sensitive=tuple(v for v in fused.sensitive if len(checked.shapes[v]) > 2))

        self.for_call = for_call
