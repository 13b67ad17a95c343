"""Returns along each plane."""

import torch

from demitasse.backends import geometry
from demitasse.backends.opencl.host import Given, Library
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec


def _launch(x: Spec, y: Spec, gaps: bool, ignored: tuple[int, ...], kernel: str, tensors: int) -> Launch:
    library, planes, rows = Library("returns", x, y, GAPS=gaps), geometry.planes(x), geometry.channel_table(x, ignored)
    items = geometry.ceil_div(planes.length, library.tuning.lanes), planes.slabs
    slabs = library.table(rows), len(rows[0]), planes.slabs, planes.length, planes.stride
    return library.in_turn(library.call(kernel, items, *map(Given, range(tensors)), *slabs))


def forward(plan: Plan, x: Buffer, y: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype) -> None:
    plan.add(_launch(x.spec, y.spec, gaps, ignored, "forward", 2), x, y)


def backward(
    plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, gaps: bool, ignored: tuple[int, ...], _: torch.dtype
) -> None:
    plan.add(_launch(x.spec, dy.spec, gaps, ignored, "backward", 3), x, dy, dx)
