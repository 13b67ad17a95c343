"""The fused schedules that have been made from one state of a net's weights."""

import functools
from typing import Any, NamedTuple

import torch

from demitasse import backends
from demitasse.backends.descriptions import Convolution, Filters
from demitasse.net import schedule
from demitasse.net.fusion.block import in_blocks
from demitasse.net.fusion.folding import Chain
from demitasse.net.fusion.fuser import Fold, Fuser, is_convolution, traits_of
from demitasse.net.graph import Graph
from demitasse.net.schedule import Schedule, Values
from demitasse.net.shapes import Checked

_CACHED = 256


class FusedSchedule(NamedTuple):
    schedule: Schedule
    keep: Values
    mixes_windows: bool = False  # Whether an outlier in an input would spoil other results than its own.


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
    nodes = in_blocks(fused.nodes, fused.keep, contiguous) if runs_programs else fused.nodes
    return FusedSchedule(schedule.leading_to(nodes, given, fused.keep), fused.keep)


def _mixes_windows(checked: Checked) -> bool:
    mixes, shapes = backends.kernels("numba").convolution.mixes_windows, checked.shapes
    return any(
        mixes(shapes[node.inputs[0]], shapes[node.outputs[0]][1], node.layer.convolution)
        for node, _ in checked.schedule
        if is_convolution(node.layer)
    )


class FusedSchedules:
    """`for_call(checked, contiguous)` gives a call's. Sizes with the same traits share one."""

    def __init__(self, graph: Graph, runs_programs: bool, in_int16: bool, fingerprint: object = None) -> None:
        self.fingerprint = fingerprint

        @functools.cache
        def fold(chain: Chain) -> tuple[Convolution, Filters]:
            convolution, filters = chain.folded()
            return convolution._replace(in_int16=in_int16), filters

        for_traits = functools.lru_cache(_CACHED)(functools.partial(_fuse, graph, fold, runs_programs))

        @functools.lru_cache(_CACHED)
        def for_call(checked: Checked, contiguous: bool) -> FusedSchedule:
            traits = traits_of(checked.schedule, checked.shapes)
            fused = for_traits(checked.given, checked.keep, contiguous, traits)
            return fused._replace(mixes_windows=_mixes_windows(checked))

        self.for_call = for_call
