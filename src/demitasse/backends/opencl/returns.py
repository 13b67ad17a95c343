"""Returns along each plane."""

import torch

from demitasse.backends import geometry
from demitasse.backends.layout import Spec
from demitasse.backends.opencl.host import Given, Program, Run


def _plan(x: Spec, y: Spec, ignored: tuple[int, ...], kernel: str, tensors: int) -> Run:
    program, planes, rows = Program("returns", x, y), geometry.planes(x), geometry.channel_table(x, ignored)
    items = geometry.ceil_div(planes.length, program.tuning.lanes), planes.slabs
    slabs = program.table(rows), len(rows[0]), planes.slabs, planes.length, planes.stride
    return program.in_turn(program.launch(kernel, items, *map(Given, range(tensors)), *slabs))


def forward(x: Spec, y: Spec, ignored: tuple[int, ...], _: torch.dtype) -> Run:
    return _plan(x, y, ignored, "forward", 2)


def backward(x: Spec, y: Spec, ignored: tuple[int, ...], _: torch.dtype) -> Run:
    return _plan(x, y, ignored, "backward", 3)
