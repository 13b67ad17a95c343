"""The running sum along each plane. Its backward runs from the other end."""

import torch

from demitasse.backends import geometry
from demitasse.backends.geometry import ceil_div
from demitasse.backends.opencl.host import Given, Library, Temporary
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec

_RUN = 32  # Vectors that a work-item adds up.


def _launch(x: Spec, y: Spec, gaps: bool, ignored: tuple[int, ...], reverse: bool) -> Launch:
    """Its tensors are `x`; in reverse, the forward's input, which marks the gaps; and `y`."""
    library, planes = Library("running_sum", x, y, REVERSE=reverse, GAPS=gaps), geometry.planes(x)
    rows, lanes = geometry.channel_table(x, ignored), library.tuning.lanes
    columns = ceil_div(planes.stride, lanes)
    runs = ceil_div(planes.positions, _RUN * (lanes if planes.stride == 1 else 1))
    items, lines = (columns * runs, planes.slabs), columns * planes.slabs
    shape = planes.slabs, planes.length, planes.stride, columns, runs, _RUN
    totals, group = Temporary("totals", lines * runs * lanes if runs > 1 else 1), library.group_for(runs)
    read = Given(0), Given(reverse)
    scan = library.call("scan", items, *read, Given(1 + reverse), totals, library.table(rows), len(rows[0]), *shape)
    if runs == 1:
        return library.in_turn(scan)
    return library.in_turn(
        library.call("total", items, *read, totals, *shape),
        library.call("accumulate", (group[0], lines), totals, lines, runs, group=group),
        scan,
    )


def forward(plan: Plan, x: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, y.spec, gaps, ignored, reverse=False), x, y)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype
) -> None:
    plan.add(_launch(dy.spec, dx.spec, gaps, ignored, reverse=True), dy, x, dx)
