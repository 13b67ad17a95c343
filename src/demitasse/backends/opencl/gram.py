"""Gram matrices."""

from demitasse.backends.geometry import Matrices, ceil_div, matrices, power_of_two, round_up
from demitasse.backends.layout import Spec
from demitasse.backends.opencl import host
from demitasse.backends.opencl.host import Given, Launch, Program, Run, Temporary

_TILE = 64
_PART = 2048  # Positions that one work-group adds up, at least.


class _Product:
    """The program and the work-items for a product with a result of some size, whose sums have `terms` terms."""

    def __init__(self, x: Spec, y: Spec, shape: Matrices, rows: int, columns: int, terms: int) -> None:
        device = host.device()
        lanes, _, each = device.tuning
        across, down = (
            min(power_of_two(ceil_div(size, n)), _TILE // n) for size, n in ((columns, lanes), (rows, each))
        )
        down = min(down, device.handle.max_work_group_size // across)
        # Both tiles take 16 KB of local memory at most, so that several groups fit on a GPU's core.
        depth = max(min(power_of_two(terms), 128 // y.dtype.itemsize), lanes)
        constants = {"ACROSS": across, "DOWN": down, "ROWS": each, "DEPTH": depth, "INTERLEAVED": shape.interleaved}
        self.program = Program("gram", x, y, **constants)
        self._items, self._group = (ceil_div(columns, lanes), ceil_div(rows, each)), (across, down, 1)

    def launch(self, kernel: str, count: int, *arguments: object) -> Launch:
        return self.program.launch(kernel, (*self._items, count), *arguments, group=self._group)


def forward(x: Spec, y: Spec, axis: int, scale: float, _: float) -> Run:
    m, n, k, _transposed = shape = matrices(x, axis)
    product, part = _Product(x, y, shape, n, n, k), max(_PART, round_up(2 * n, _TILE))
    program, parts = product.program, ceil_div(k, part)
    sums = Temporary("sums", parts * y.size)
    return program.in_turn(
        product.launch("products", m * parts, Given(0), sums, n, k, parts, part),
        program.launch("finish", (ceil_div(n, program.tuning.lanes), m * n), sums, Given(1), m * n, n, parts, scale),
    )


def backward(x: Spec, y: Spec, axis: int, _: float, scale: float) -> Run:
    m, n, k, interleaved = shape = matrices(x, axis)
    product, s = _Product(x, y, shape, *((k, n) if interleaved else (n, k)), terms=n), Temporary("s", y.size)
    return product.program.in_turn(
        product.program.launch("symmetrise", (n, m * n), Given(1), s, m * n, n, scale),
        product.launch("gradient", m, Given(0), s, Given(2), n, k),
    )
