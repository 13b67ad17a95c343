"""Total variation."""

from demitasse.backends.geometry import ceil_div
from demitasse.backends.opencl.host import Given, Library, Temporary
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec

_TERMS = 32


def _prepare(x: Spec, y: Spec, beta: float, isotropic: bool, order: int) -> tuple[Library, int, tuple[float, ...]]:
    """The library, the vectors in an entry, and the kernels' GRID and exponent. `order` is 1 for the derivative."""
    p, row, entry = (beta / 2 if isotropic else beta) - order, x.shape[-1] * x.position_stride, x.size // y.size
    library = Library("tv_loss", x, y, ISOTROPIC=isotropic, TERMS=_TERMS)
    return library, ceil_div(entry, library.tuning.lanes), (x.size, entry, x.position_stride, row, row * x.shape[-2], p)


def forward(plan: Plan, x: Buffer, y: Buffer, beta: float, isotropic: bool, reduction: str) -> None:
    library, vectors, grid = _prepare(x.spec, y.spec, beta, isotropic, 0)
    group = library.group_for(vectors)
    pieces, scale = ceil_div(vectors, group[0] * _TERMS), 1 / x.spec.size if reduction == "mean" else 1.0
    sums = Temporary("sums", y.spec.size * pieces)
    launch = library.in_turn(
        library.call("terms", (pieces * group[0], y.spec.size), Given(0), sums, *grid, group=group),
        library.call("add_pieces", [y.spec.size], sums, Given(1), y.spec.size, pieces, scale),
    )
    plan.add(launch, x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, beta: float, isotropic: bool, reduction: str) -> None:
    library, vectors, grid = _prepare(x.spec, dy.spec, beta, isotropic, 1)
    scale = beta / x.spec.size if reduction == "mean" else beta
    launch = library.in_turn(library.call("backward", (vectors, dy.spec.size), *map(Given, range(3)), *grid, scale))
    plan.add(launch, x, dy, dx)
