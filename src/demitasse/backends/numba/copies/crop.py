"""Cuts off rows and columns."""

from demitasse.backends.numba.copies import arrangement, padding
from demitasse.backends.plan import Buffer, Plan


def forward(plan: Plan, x: Buffer, y: Buffer, corner: tuple[int, int], sides: tuple[int, ...]) -> None:
    x = arrangement.channels_last(plan, x)
    plan.add(padding.launch(x.spec, y.spec, -corner[0], -corner[1]), x, y)
