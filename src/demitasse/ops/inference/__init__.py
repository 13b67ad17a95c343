"""Operations on CPU float32 that needs no gradient, each of which adds its launches to a `Program`. Private."""

from types import ModuleType

from demitasse import backends


def kernels(name: str) -> ModuleType:
    return backends.kernels("numba", name)
