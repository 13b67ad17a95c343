"""Gram matrices."""

from demitasse.backends.geometry import Matrices, ceil_div, matrices, power_of_two, round_up
from demitasse.backends.opencl import host
from demitasse.backends.opencl.host import Given, KernelCall, Library, Temporary
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec

_TILE = 64
_PART = 2048  # Positions that one work-group adds up, at least.


class _Product:
    """The library and the work-items for a product with a result of some size, whose sums have `terms` terms."""

    def __init__(self, x: Spec, y: Spec, shape: Matrices, rows: int, columns: int, terms: int) -> None:
        device = host.device()
        lanes, each, most = device.tuning.lanes, device.tuning.rows, device.handle.max_work_group_size
        depth = max(min(power_of_two(terms), device.tuning.tile_bytes // (_TILE * y.dtype.itemsize)), lanes)
        constants = {"ROWS": each, "DEPTH": depth, "CHANNELS_LAST": shape.channels_last}
        tall, broad = (min(power_of_two(max(size, lanes)), _TILE) for size in (rows, columns))
        while True:  # A kernel's own limit is known only once it is built.
            across = min(broad // lanes, most)
            down = min(tall // each, most // across)
            self.library = Library("gram", x, y, ACROSS=across, DOWN=down, **constants)
            if across * down <= (most := self.library.largest_group):
                break
        self._items, self._group = (ceil_div(columns, lanes), ceil_div(rows, each)), (across, down, 1)

    def call(self, kernel: str, count: int, *arguments: object) -> KernelCall:
        return self.library.call(kernel, (*self._items, count), *arguments, group=self._group)


def forward(plan: Plan, x: Buffer, y: Buffer, axis: int, scale: float, _: float) -> None:
    m, n, k, _transposed = shape = matrices(x.spec, axis)
    product, part = _Product(x.spec, y.spec, shape, n, n, k), max(_PART, round_up(2 * n, _TILE))
    library, parts = product.library, ceil_div(k, part)
    sums = Temporary("sums", parts * y.spec.size)
    launch = library.in_turn(
        product.call("products", m * parts, Given(0), sums, n, k, parts, part),
        library.call("finish", (ceil_div(n, library.tuning.lanes), m * n), sums, Given(1), m * n, n, parts, scale),
    )
    plan.add(launch, x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, axis: int, _: float, scale: float) -> None:
    m, n, k, channels_last = shape = matrices(x.spec, axis)
    product, s = (
        _Product(x.spec, dy.spec, shape, *((k, n) if channels_last else (n, k)), terms=n),
        Temporary("s", dy.spec.size),
    )
    launch = product.library.in_turn(
        product.library.call("symmetrise", (n, m * n), Given(1), s, m * n, n, scale),
        product.call("gradient", m, Given(0), s, Given(2), n, k),
    )
    plan.add(launch, x, dy, dx)
