"""The geometry of a window that slides over rows and columns, as kernels take it."""

from typing import NamedTuple

from demitasse.backends.descriptions import Window
from demitasse.backends.spec import Spec


class Axis(NamedTuple):
    size: int
    results: int
    kernel: int
    stride: int
    pad: int
    dilation: int


def axes(x: Spec, y: Spec, window: Window) -> tuple[Axis, Axis]:
    rows, columns = map(Axis, x.shape[2:], y.shape[2:], *window)
    return rows, columns
