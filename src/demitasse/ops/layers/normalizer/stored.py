"""A DataNormalizer's entries in a state dict.

Version 2 has, for each step with fixed statistics, a float64 tensor of its rows under a name such as `center_0`.
After a fit it has `channels`, a JSON list in bytes of each one's name, or of nulls. Version 1 has no entries.
"""

import json
from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.ops.layers.normalizer.steps import ROWS, Statistics, Step

VERSION = 2
CHANNELS = "channels"


def keys(steps: Sequence[Step]) -> list[str]:
    """One for each step; an empty one where the step has no statistics."""
    return [f"{step.name}_{n}" if step.name in ROWS else "" for n, step in enumerate(steps)]


def entries(steps: Sequence[Step], columns: Sequence[str | None]) -> dict[str, Tensor]:
    found = {}
    for key, step in zip(keys(steps), steps, strict=True):
        if step.statistics:
            rows = [torch.tensor(row, dtype=torch.float64, device="cpu") for row in step.statistics]
            found[key] = torch.stack(torch.broadcast_tensors(*rows))
    if columns:
        found[CHANNELS] = torch.tensor(list(json.dumps(columns).encode()), dtype=torch.uint8, device="cpu")
    return found


def _statistics(key: str, rows: object, step: str) -> Statistics:
    if not isinstance(rows, Tensor) or rows.ndim != 2 or len(rows) != ROWS[step] or not rows.numel():
        raise InputError(f"{key} must be a tensor of shape ({ROWS[step]}, channels), got {rows!r}")
    if not rows.isfinite().all() or (step == "stdev" and not rows.all()) or (rows[-1] < rows[0]).any():
        raise InputError(f"{key} holds no valid statistics for {step!r}: {rows!r}")
    return tuple([tuple(map(float, row)) for row in rows.tolist()])


def read(given: dict[str, Tensor], steps: Sequence[Step]) -> tuple[tuple[Statistics, ...], tuple[str | None, ...]]:
    """Each step's statistics, which are its own where none are given; and the columns' names."""
    statistics = tuple(
        _statistics(key, given[key], step.name) if key and key in given else step.statistics
        for key, step in zip(keys(steps), steps, strict=True)
    )
    columns = tuple(json.loads(bytes(map(int, given[CHANNELS].tolist())))) if CHANNELS in given else ()
    counts = {len(row) for rows in statistics for row in rows if len(row) > 1} | ({len(columns)} - {0})
    if len(counts) > 1:
        raise InputError(f"the statistics are for different numbers of channels: {sorted(counts)}")
    return statistics, columns
