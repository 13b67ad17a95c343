"""Cuts the channels into parts."""

from typing import Any

from demitasse.backends.numba.copies.arrangement import copy_channels
from demitasse.backends.plan import Buffer, Plan


def forward(plan: Plan, x: Buffer, *parts_and_sizes: Any) -> None:
    first = 0
    for y in parts_and_sizes[:-1]:
        copy_channels(plan, x, y, range(first, first + y.shape[1]), 0)
        first += y.shape[1]
