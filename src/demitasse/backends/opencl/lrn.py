"""Local response normalisation."""

from demitasse.backends.geometry import ceil_div
from demitasse.backends.layout import Spec
from demitasse.backends.opencl.host import Given, Program, Run, Temporary


def _prepare(x: Spec, before: int, after: int, within: bool) -> tuple[Program, list[int], tuple[int, ...]]:
    """The program, its work-items, and the arguments that the kernels call WINDOW."""
    program, stride = Program("lrn", x, x), x.position_stride
    axes = (
        (x.shape[3] * stride, x.shape[2], stride, x.shape[3]) if within else (x.size, 1, x.channel_stride, x.channels)
    )
    return program, [ceil_div(x.size, program.tuning.lanes)], (x.size, before, after, *axes)


def forward(x: Spec, y: Spec, before: int, after: int, a: float, beta: float, k: float, within: bool) -> Run:
    program, items, window = _prepare(x, before, after, within)
    return program.in_turn(program.launch("forward", items, Given(0), Given(1), *window, a, k, -beta))


def backward(x: Spec, y: Spec, before: int, after: int, a: float, beta: float, k: float, within: bool) -> Run:
    program, items, window = _prepare(x, before, after, within)
    shared = Temporary("direct", x.size), Temporary("q", x.size)
    return program.in_turn(
        program.launch("weigh", items, Given(0), Given(1), *shared, *window, a, k, -beta),
        program.launch("gather", items, Given(0), *shared, Given(2), *window, -2 * a * beta),
    )
