"""Arguments that are known when a kernel is compiled."""

from typing import NamedTuple


class Static(NamedTuple):
    """An argument that is compiled in. Kernels read an integer's value; a name selects an overload, by type."""

    value: int | str
