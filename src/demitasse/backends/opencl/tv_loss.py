"""Total variation."""

from demitasse.backends.geometry import ceil_div
from demitasse.backends.layout import Spec
from demitasse.backends.opencl.host import Given, Program, Run, Temporary

_TERMS = 32


def _prepare(x: Spec, y: Spec, beta: float, isotropic: bool, order: int) -> tuple[Program, int, tuple[float, ...]]:
    """The program, the vectors in an entry, and the kernels' GRID and exponent. `order` is 1 for the derivative."""
    p, row, entry = (beta / 2 if isotropic else beta) - order, x.shape[-1] * x.position_stride, x.size // y.size
    program = Program("tv_loss", x, y, ISOTROPIC=isotropic, TERMS=_TERMS)
    return program, ceil_div(entry, program.tuning.lanes), (x.size, entry, x.position_stride, row, row * x.shape[-2], p)


def forward(x: Spec, y: Spec, beta: float, isotropic: bool, reduction: str) -> Run:
    program, vectors, grid = _prepare(x, y, beta, isotropic, 0)
    group = program.group_for(vectors)
    pieces, scale = ceil_div(vectors, group[0] * _TERMS), 1 / x.size if reduction == "mean" else 1.0
    sums = Temporary("sums", y.size * pieces)
    return program.in_turn(
        program.launch("terms", (pieces * group[0], y.size), Given(0), sums, *grid, group=group),
        program.launch("add_pieces", [y.size], sums, Given(1), y.size, pieces, scale),
    )


def backward(x: Spec, y: Spec, beta: float, isotropic: bool, reduction: str) -> Run:
    program, vectors, grid = _prepare(x, y, beta, isotropic, 1)
    scale = beta / x.size if reduction == "mean" else beta
    return program.in_turn(program.launch("backward", (vectors, y.size), *map(Given, range(3)), *grid, scale))
