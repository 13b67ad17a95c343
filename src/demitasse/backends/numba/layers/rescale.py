"""Plans a `Rescale`. With fewer groups of planes than threads, measuring them is a launch of its own."""

from typing import Any

import numpy as np
import torch

from demitasse.backends.descriptions import Affine, Rescale
from demitasse.backends.geometry import ceil_div, rescaled_planes
from demitasse.backends.numba.layers import groups
from demitasse.backends.numba.layers import rescale_kernels as kernels
from demitasse.backends.numba.layers.coefficients import Constants
from demitasse.backends.numba.layers.ignored import ignored_channels
from demitasse.backends.numba.layers.rescale_kernels import ALIGNED, APPLY, BOTH, MEASURE, Work
from demitasse.backends.numba.layers.short_groups import short_groups
from demitasse.backends.numba.layers.statistics import FIELDS, Mode
from demitasse.backends.numba.runtime.launch import Launch, Scratch, lane_count, piece_count, written
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.spec import working_type

_LONG = 256  # Planes from this length on are measured and rescaled in one loop.
_SHORT_IN_GROUPS = 768  # Up to this length, planes are measured set by set.
_CACHED_BYTES = 15 << 20  # With more in all its tensors, bypassing the cache gains more than the next layer loses.
_UNUSED = np.zeros(1)  # Stands for a tensor that a launch does not have.


def _constants(how: Rescale, channels: int, weighted: bool) -> Constants:
    if weighted:
        return Constants(channels, how.eps, how.variance_eps, *[Scratch(torch.float64, channels + 4)] * 3)
    period = max(map(len, (how.origin, how.gain, how.bias)))
    rows = (np.array((row * (period // len(row) + 4))[: period + 4], float) for row in (how.origin, how.gain, how.bias))
    return Constants(period, how.eps, how.variance_eps, *rows)


class Job:
    """What the launches of one rescale share. `tensors` are `x`, `dy` and `dx`; or `x` twice and `y`."""

    def __init__(
        self, plan: Plan, tensors: tuple[Buffer, Buffer, Buffer], how: Rescale, affine: Affine | None, backward: bool
    ) -> None:
        self._plan, self._tensors, self._how, self._affine = plan, tensors, how, affine
        x = tensors[0].spec
        self._constants = _constants(how, x.channels, bool(affine))
        planes, pool = rescaled_planes(x, how, by_channel=bool(affine) or self._constants.period > 1)
        if planes.stride > 1:
            wide = lane_count(x.dtype, 4)
            row = max(wide // planes.stride, 1) * planes.stride
            self._kernel, is_wide = kernels.channels_last, planes.length >= ALIGNED and -row % wide < row // 4
        elif affine and pool > 1 and planes.positions <= _SHORT_IN_GROUPS:
            self._kernel, is_wide = short_groups, False
        else:
            is_wide = planes.positions >= _LONG
            self._kernel = kernels.long_planes if is_wide else kernels.short_planes
        self._lanes = lane_count(x.dtype, 4 if is_wide and not backward else 2)  # The backward holds twice the sums.
        self._is_aligned = planes.stride > 1 or planes.length % 16 == 0 or planes.length >= ALIGNED
        self.groups = groups.cut(planes, pool, how.measures, self._lanes)
        if self._kernel is short_groups:
            self.groups = self.groups._replace(planes=pool, parts=1)
        spread = how.spread == "stdev", how.spread == "range"
        self.mode = Mode(how.log, how.measures, how.center, *spread, how.gaps, pool > 1, bool(affine), backward)
        self._count, self._cost = ceil_div(planes.number, self.groups.planes), x.size * (1 + how.log + how.measures)

    def new_statistics(self) -> Buffer:
        """A table for each piece of each group."""
        return self._plan.temporary(self._count * self.groups.pieces * FIELDS * self.groups.pitch, torch.float64)

    def add(self, phase: int, shared: Buffer | None = None, shares: Buffer | None = None) -> None:
        (x, dy, out), affine, ignored, pitch = self._tensors, self._affine, self._how.ignored, self.groups.pitch
        others: list[Any] = [shared, shares, affine and affine.weight, affine and affine.bias]
        tables = (
            Scratch(torch.float64, FIELDS * pitch * (self.groups.pieces if phase == BOTH else 1)),
            Scratch(torch.float64, FIELDS * pitch * self.mode.pooled),
            Scratch(working_type(x.dtype), 5 * pitch),
        )
        types = [other.dtype if other else _UNUSED for other in others]
        work = Work._make([*types, *tables, self._constants, phase, ignored_channels(x.spec, ignored)])
        result = written(out.spec, self._is_aligned and not ignored, _CACHED_BYTES // (2 + self.mode.backward))
        arguments = x.dtype, dy.dtype, result, self.groups, work, self.mode
        items = self._count if phase == BOTH else self.groups.all_parts
        launch = Launch(self._kernel, *arguments, items=items, cost=self._cost, lanes=self._lanes)
        self._plan.add(launch, x, dy, out, *filter(None, others))

    def add_all(self, shares: Buffer | None = None) -> None:
        if self._how.measures and self.groups.parts > 1 and piece_count(self._count, self._cost // 8) > 1:
            shared = self.new_statistics()
            self.add(MEASURE, shared, shares)
            self.add(APPLY, shared, shares)
        else:
            self.add(BOTH if self._how.measures else APPLY, None, shares)


def forward(plan: Plan, x: Buffer, y: Buffer, how: Rescale, affine: Affine | None) -> None:
    Job(plan, (x, x, y), how, affine, backward=False).add_all()


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, how: Rescale, affine: Affine | None) -> None:
    job = Job(plan, (x, dy, dx), how, affine, backward=True)
    if not affine:
        job.add_all()
        return
    planes, channels = job.groups.all_planes, x.shape[1]
    job.add_all(shares := plan.temporary(2 * planes, torch.float64))
    arguments = torch.float64, affine.dweight.dtype, affine.dbias.dtype, channels, planes
    launch = Launch(kernels.sum_over_batch, *arguments, items=ceil_div(channels, 8), cost=planes, lanes=8)
    plan.add(launch, shares, affine.dweight, affine.dbias)
