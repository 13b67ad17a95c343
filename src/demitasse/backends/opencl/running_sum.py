"""The running sum along each plane. Its backward runs from the other end."""

import torch

from demitasse.backends import geometry
from demitasse.backends.geometry import ceil_div
from demitasse.backends.layout import Spec
from demitasse.backends.opencl.host import Given, Program, Run, Temporary

_RUN = 32  # Vectors that a work-item adds up.


def _plan(x: Spec, y: Spec, ignored: tuple[int, ...], reverse: bool) -> Run:
    program, planes = Program("running_sum", x, y, REVERSE=reverse), geometry.planes(x)
    rows, lanes = geometry.channel_table(x, ignored), program.tuning.lanes
    columns = ceil_div(planes.stride, lanes)
    runs = ceil_div(planes.positions, _RUN * (lanes if planes.stride == 1 else 1))
    items, lines = (columns * runs, planes.slabs), columns * planes.slabs
    shape = planes.slabs, planes.length, planes.stride, columns, runs, _RUN
    totals, group = Temporary("totals", lines * runs * lanes if runs > 1 else 1), program.group_for(runs)
    scan = program.launch("scan", items, Given(0), Given(1), totals, program.table(rows), len(rows[0]), *shape)
    if runs == 1:
        return program.in_turn(scan)
    return program.in_turn(
        program.launch("total", items, Given(0), totals, *shape),
        program.launch("accumulate", (group[0], lines), totals, lines, runs, group=group),
        scan,
    )


def forward(x: Spec, y: Spec, ignored: tuple[int, ...], _: torch.dtype) -> Run:
    return _plan(x, y, ignored, reverse=False)


def backward(x: Spec, y: Spec, ignored: tuple[int, ...], _: torch.dtype) -> Run:
    run = _plan(y, x, ignored, reverse=True)
    return lambda x, dy, dx: run(dy, dx)
