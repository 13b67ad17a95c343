"""Deals out the channels of some groups in turn."""

from demitasse.backends.numba.copies import arrangement, copying
from demitasse.backends.plan import Buffer, Plan


def forward(plan: Plan, x: Buffer, y: Buffer, groups: int) -> None:
    channels, each = x.shape[1], x.shape[1] // groups
    launch = copying.runs((x.spec.size // channels, groups, each, 1), (0, channels, each, 1), (0, channels, 1, groups))
    plan.add(launch, arrangement.channels_last(plan, x), y)
