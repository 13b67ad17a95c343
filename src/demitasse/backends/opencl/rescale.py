"""Rescaling planes by fixed numbers or by their own statistics."""

from torch import Tensor

from demitasse.backends import geometry
from demitasse.backends.descriptions import Affine, Rescale
from demitasse.backends.geometry import ceil_div, power_of_two
from demitasse.backends.opencl import host
from demitasse.backends.opencl.host import Given, Library, Temporary
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec, working_type

_TERMS = 128  # Vectors that a work-item adds up.
_STATISTICS, _COEFFICIENTS = 10, 6


def _launch(x: Spec, y: Spec, how: Rescale, is_weighted: bool, backward: bool) -> Launch:
    """Its tensors are `x`, and in a backward `dy`; a weight and a bias, and in a backward their shares; the result."""
    device = host.device()
    shared = device.tuning.shares_pieces
    library = Library("rescale", x, y, RANGE=how.spread == "range", GAPS=how.gaps, BACKWARD=backward, SHARED=shared)
    rows = geometry.channel_table(x, how.ignored, how.origin, how.gain, how.bias)
    channels, lanes = x.channels if is_weighted else len(rows[0]), library.tuning.lanes
    planes, pool = geometry.rescaled_planes(x, how, by_channel=is_weighted or channels > 1)
    row = max(lanes // planes.stride, 1) * planes.stride
    columns, row_count = ceil_div(row, lanes), ceil_div(planes.length, row)
    # A group reads whole lines of the cache: several columns side by side, or else the next rows.
    sharing = (
        min(power_of_two(row_count), max(library.tuning.group // power_of_two(min(columns, 8)), 1)) if shared else 1
    )
    pieces, width = ceil_div(row_count, sharing * _TERMS), 1 if planes.stride == 1 else columns * lanes
    parts, has_shares = planes.slabs * pieces, is_weighted and backward

    ignored, origins, *weights = (library.table([each * (channels // len(each))]) for each in rows)
    tensors = list(map(Given, range(2 + backward + 2 * is_weighted + has_shares)))
    table = Temporary("statistics", _STATISTICS * parts * width if how.measures else 1)
    coefficients = Temporary("coefficients", _COEFFICIENTS * planes.slabs * width)
    job = (
        tensors[0], tensors[backward], *(tensors[1 + backward :][:2] if is_weighted else weights), origins, ignored,
        table, coefficients, tensors[-2] if has_shares else table, tensors[-1],
        channels, planes.slabs, planes.length, planes.stride, pool, row, pieces, sharing * _TERMS,
        how.log, how.center, how.spread == "stdev", bool(how.ignored), has_shares, how.eps, how.variance_eps,
    )  # fmt: skip

    group = sharing, library.tuning.group // sharing if shared else 1
    wholes = planes.slabs // pool if planes.stride == 1 else planes.slabs
    if how.measures and not shared and wholes >= 4 * device.handle.max_compute_units:
        calls = [library.call("whole", (1, wholes), *job, group=group)]
    else:
        calls = [library.call("measure", (sharing, parts * columns), *job, group=group)] if how.measures else []
        calls.append(library.call("solve", [planes.number // pool], *job, group=None if shared else [1]))
        calls.append(library.call("apply", (sharing, parts * columns if shared else parts), *job, group=group))
    return library.in_turn(*calls, results=1 + has_shares)


def _in_working_type(plan: Plan, x: Buffer, affine: Affine | None) -> list[Buffer]:
    return [plan.derive(each, lambda w: w.to(working_type(x.dtype))) for each in affine[:2]] if affine else []


def _sum_over_batch(shares: Tensor, dweight: Tensor, dbias: Tensor) -> None:
    sums = shares.view(-1, len(dweight), 2).sum(0)
    dweight.copy_(sums[:, 0])
    dbias.copy_(sums[:, 1])


def forward(plan: Plan, x: Buffer, y: Buffer, how: Rescale, affine: Affine | None) -> None:
    plan.add(_launch(x.spec, y.spec, how, bool(affine), False), x, *_in_working_type(plan, x, affine), y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, how: Rescale, affine: Affine | None) -> None:
    launch = _launch(x.spec, dy.spec, how, bool(affine), True)
    if not affine:
        plan.add(launch, x, dy, dx)
        return
    shares = plan.temporary(2 * x.shape[0] * x.shape[1], working_type(x.dtype))
    plan.add(launch, x, dy, *_in_working_type(plan, x, affine), shares, dx)
    plan.add(_sum_over_batch, shares, affine.dweight, affine.dbias)
