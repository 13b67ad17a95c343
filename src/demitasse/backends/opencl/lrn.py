"""Local response normalisation."""

from demitasse.backends.geometry import ceil_div
from demitasse.backends.opencl.host import Given, Library, Temporary
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import Spec


def _prepare(x: Spec, before: int, after: int, within: bool) -> tuple[Library, list[int], tuple[int, ...]]:
    """The library, its work-items, and the arguments that the kernels call WINDOW."""
    library, stride = Library("lrn", x, x), x.position_stride
    axes = (
        (x.shape[3] * stride, x.shape[2], stride, x.shape[3]) if within else (x.size, 1, x.channel_stride, x.channels)
    )
    return library, [ceil_div(x.size, library.tuning.lanes)], (x.size, before, after, *axes)


def forward(
    plan: Plan, x: Buffer, y: Buffer, before: int, after: int, a: float, beta: float, k: float, within: bool
) -> None:
    library, items, window = _prepare(x.spec, before, after, within)
    plan.add(library.in_turn(library.call("forward", items, Given(0), Given(1), *window, a, k, -beta)), x, y)


def backward(
    plan: Plan,
    x: Buffer,
    dy: Buffer,
    dx: Buffer,
    before: int,
    after: int,
    a: float,
    beta: float,
    k: float,
    within: bool,
) -> None:
    library, items, window = _prepare(x.spec, before, after, within)
    shared = Temporary("direct", x.spec.size), Temporary("q", x.spec.size)
    weigh = library.call("weigh", items, Given(0), Given(1), *shared, *window, a, k, -beta)
    gather = library.call("gather", items, Given(0), *shared, Given(2), *window, -2 * a * beta)
    plan.add(library.in_turn(weigh, gather), x, dy, dx)
