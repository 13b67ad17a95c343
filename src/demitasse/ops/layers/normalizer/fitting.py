"""Fixing a pipeline's statistics on training data, and undoing a pipeline whose statistics are fixed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.descriptions import Rescale
from demitasse.backends.spec import dense, is_channels_last, working_type
from demitasse.ops import arguments as check
from demitasse.ops.layers import rescale, series
from demitasse.ops.layers.normalizer import stages
from demitasse.ops.layers.normalizer.steps import ROWS, Pipeline, Statistics, Step, frozen, linear_map, then_fixed
from demitasse.ops.layers.planes import flat, on_planes


def _measure(v: Tensor, step: str, gaps: bool) -> Tensor:
    """A step's rows of statistics, for each row of `v`."""
    present = ~v.isnan() if gaps else None
    if step == "range":
        return torch.cat(rescale.extremes(v, present), 1).T
    centered, mean = rescale.centered(v, present)
    rows = mean if step == "center" else rescale.spread(centered, present)
    return (rows if present is None else torch.where(present.any(1, keepdim=True), rows, torch.nan)).T


def _cause(values: Tensor, gaps: bool) -> str:
    """Why a channel has no statistics."""
    if not values.isnan().all() and (gaps or not values.isnan().any()):
        return "has infinite values"
    return "has no values: put it in ignore_channels" if gaps else "has NaN: pass ignore_nan=True if those are gaps"


@torch.no_grad()
def fit(x: Tensor, pipeline: Pipeline, ignored: tuple[int, ...], names: Sequence[object]) -> tuple[Statistics, ...]:
    """For each step, the statistics that it would measure, by channel over the whole batch. `names` are for errors."""
    if not x.numel():
        raise InputError("there are no values to fit on")
    x, steps = check.in_float64(x), list(pipeline.steps)
    for n, step in enumerate(pipeline.steps):
        if not step.measures:
            continue
        v = flat(stages.run(x, pipeline.with_steps(steps[:n]), ignored) if n else x).transpose(0, 1).flatten(1)
        rows = _measure(v, step.name, pipeline.gaps)
        rows[:, ignored] = 1
        for c in (~rows.isfinite()).any(0).nonzero().flatten().tolist():
            after = f", after {steps[n - 1].name!r}," if n else ""
            raise InputError(
                f"{step.name!r} cannot be fitted: channel {names[c]!r}{after} {_cause(v[c], pipeline.gaps)}"
            )
        steps[n] = Step(step.name, tuple(map(tuple, rows.tolist())))
    return tuple(new.statistics if old.measures else () for old, new in zip(pipeline.steps, steps, strict=True))


def chosen_channels(channels: int | str | Sequence[int | str], names: Sequence[str | None]) -> list[int]:
    """Their positions."""
    given = frozen("channels", channels)
    if given == ():
        raise InputError("channels must name at least one")
    each = given if isinstance(given, tuple) else (given,)
    for c in each:
        if isinstance(c, str) and names.count(c) != 1:
            raise InputError(f"channels must be positions, or names of the columns that were fitted; got {c!r}")
    return [names.index(c) if isinstance(c, str) else check.integer("channels", c) for c in each]


def _inverse_stages(pipeline: Pipeline) -> list[Rescale | str]:
    """Rescales, and the names of the other steps to undo."""
    found: list[Rescale | str] = []
    for step in reversed(pipeline.steps):
        if step.name == "returns":
            raise InputError(
                "the step 'returns' cannot be undone, as it drops each series' level: for the values, multiply the last"
                " known one by the running product of 1 + returns"
            )
        if step.measures:
            raise InputError(
                f"the step {step.name!r} cannot be undone, as it takes each input's own statistics: call fit first"
            )
        if step.name not in ROWS:
            found.append(step.name)
            continue
        origin, gain, bias = linear_map(step, pipeline.output_range)
        last = found[-1] if found else ""
        base, before = (last, found[:-1]) if isinstance(last, Rescale) else (Rescale(), found)
        found = [*before, then_fixed(base, bias, tuple([1 / number for number in gain]), origin)]
    return found


def inverse(y: Tensor, pipeline: Pipeline, ignored: tuple[int, ...]) -> Tensor:
    found, dtype, channels_last = _inverse_stages(pipeline), y.dtype, is_channels_last(y)
    work = working_type(dtype)
    for stage in found:
        if isinstance(stage, Rescale):
            y = stages.run_stage(y, stage, pipeline.gaps, ignored, work)
        elif stage == "log":
            y = on_planes(y.to(work), ignored, lambda v: _exp(v, pipeline.gaps))
        else:
            y = on_planes(y.to(work), ignored, lambda v: series.differences(v, pipeline.gaps))
    return dense(y.to(dtype, copy=not found), channels_last)


def _exp(v: Tensor, gaps: bool) -> Tensor:
    return (torch.where(v.isnan(), torch.nan, v) if gaps else v).exp()  # `where` keeps a gap's NaN from the gradient.
