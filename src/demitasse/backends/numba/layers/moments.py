"""What an instance norm's running statistics move towards: each plane's mean and unbiased variance, over the batch."""

import torch

from demitasse.backends.descriptions import Rescale
from demitasse.backends.numba.layers.coefficients import moments
from demitasse.backends.numba.layers.groups import Groups
from demitasse.backends.numba.layers.rescale import Job
from demitasse.backends.numba.layers.rescale_kernels import MEASURE
from demitasse.backends.numba.layers.statistics import FIELDS, Mode, merged
from demitasse.backends.numba.runtime.launch import Launch
from demitasse.backends.numba.simd.inlining import inline
from demitasse.backends.numba.simd.pointer import Ptr, zeros
from demitasse.backends.plan import Buffer, Plan


@inline
def _average(first: int, last: int, measured: Ptr, y: Ptr, channels: int, groups: Groups, mode: Mode) -> None:
    table_size, samples = FIELDS * groups.pitch, groups.all_planes // channels
    for c in range(first, last):
        means = variances = zeros(measured)
        for plane in range(c, groups.all_planes, channels):
            group, column = divmod(plane, groups.planes)
            s = merged(
                measured + (group * groups.pieces * table_size + column), groups.pieces, table_size, groups.pitch, mode
            )
            offset, variance = moments(s)
            means, variances = means + (s.shift + offset), variances + variance * s.n / (s.n - 1)
        y[c], y[channels + c] = means / samples, variances / samples


def forward(plan: Plan, x: Buffer, y: Buffer) -> None:
    job = Job(plan, (x, x, x), Rescale(center=True, spread="stdev"), None, backward=False)
    job.add(MEASURE, measured := job.new_statistics())
    arguments = torch.float64, y.dtype, x.shape[1], job.groups, job.mode
    plan.add(Launch(_average, *arguments, items=x.shape[1], cost=8 * job.groups.all_planes, lanes=1), measured, y)
