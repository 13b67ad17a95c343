"""Rescaling planes by fixed numbers or by their own statistics."""

from typing import Any

import torch

from demitasse.backends import geometry
from demitasse.backends.geometry import ceil_div
from demitasse.backends.opencl.host import Given, Library, Temporary
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec

_TERMS = 64  # Vectors that a work-item adds up.
_STATISTICS, _COEFFICIENTS = 10, 6


def _launch(
    x: Spec, y: Spec, backward: bool, log: bool, center: bool, spread: str, eps: float, across: bool,
    origin: tuple[float, ...], gain: tuple[float, ...], bias: tuple[float, ...],
    ignored: tuple[int, ...], _: torch.dtype,
) -> Launch:  # fmt: skip
    library, measures = Library("rescale", x, y, RANGE=spread == "range", BACKWARD=backward), center or spread != "none"
    lanes, rows = library.tuning.lanes, geometry.channel_table(x, ignored, origin, gain, bias)
    planes = geometry.rescaled_planes(x, measures, across, by_channel=len(rows[0]) > 1)
    row = max(lanes // planes.stride, 1) * planes.stride
    columns, row_count = ceil_div(row, lanes), ceil_div(planes.length, row)
    # A group reads whole lines of the cache: several columns side by side, or else the next rows.
    sharing = min(
        library.group_for(row_count)[0], max(library.tuning.group // geometry.power_of_two(min(columns, 8)), 1)
    )
    pieces = ceil_div(row_count, sharing * _TERMS)
    slabs = planes.slabs, planes.length, planes.stride, log, center, spread == "stdev", bool(ignored)
    cuts = (row, pieces, sharing * _TERMS)
    width, pitch = (1, 1) if planes.stride == 1 else (row, planes.stride + lanes)
    table = Temporary("statistics", _STATISTICS * planes.slabs * pieces * width if measures else 1)
    coefficients = Temporary("coefficients", _COEFFICIENTS * planes.slabs * pitch)
    constants = library.table(rows), len(rows[0])
    tensors, parts = (Given(0), Given(backward)), planes.slabs * pieces * columns
    launches = [
        library.call("measure", (sharing, parts), *tensors, table, *slabs, *cuts),
        library.call(
            "solve", (ceil_div(planes.stride, lanes), planes.slabs), table, coefficients, *constants, *slabs, *cuts, eps
        ),
        library.call(
            "apply",
            (ceil_div(planes.length, lanes), planes.slabs),
            *tensors,
            Given(1 + backward),
            coefficients,
            *constants,
            *slabs,
        ),
    ]
    return library.in_turn(*launches[not measures :])


def forward(plan: Plan, x: Buffer, y: Buffer, *arguments: Any) -> None:
    plan.add(_launch(x.spec, y.spec, False, *arguments), x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, *arguments: Any) -> None:
    plan.add(_launch(x.spec, dy.spec, True, *arguments), x, dy, dx)
