"""Runs a pipeline's stages on `(N, C, ...)`."""

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.spec import working_type
from demitasse.ops.layers.normalizer.steps import SERIES_STEPS, Pipeline, Stage
from demitasse.ops.layers.rescale import rescale
from demitasse.ops.layers.series import returns, running_sum


def run_stage(x: Tensor, stage: Stage, gaps: bool, ignored: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if isinstance(stage, str):
        return (returns if stage == "returns" else running_sum).run((x,), (gaps, ignored, dtype))
    return rescale.run((x,), (*stage[:8], gaps, ignored, dtype))


def run(x: Tensor, pipeline: Pipeline, ignored: tuple[int, ...]) -> Tensor:
    stages, dtype = pipeline.stages, x.dtype
    if not stages:
        return x.clone()
    for stage in stages[:-1]:
        x = run_stage(x, stage, pipeline.gaps, ignored, working_type(dtype))
    return run_stage(x, stages[-1], pipeline.gaps, ignored, dtype)


def holds_single_values(x: Tensor) -> bool:
    """Whether there are planes, and each holds one value."""
    shape = x.shape
    return (len(shape) == 2 or shape[-1] == 1) and 0 < x.numel() == shape[0] * shape[1]


def check_planes(x: Tensor, pipeline: Pipeline, has_axis: bool) -> None:
    """Refuse a step that would make zeros or a copy of a table. One that `has_axis` is known to be a short series."""
    if not pipeline.needs_planes or not holds_single_values(x):
        return
    for step in pipeline.steps:
        if has_axis and step.measures:
            raise InputError(
                f"the step {step.name!r} needs statistics, but each series holds one value: check channel_axis, or fit"
                " a DataNormalizer on more data"
            )
        if not has_axis and (step.measures or step.name in SERIES_STEPS):
            raise InputError(
                f"the step {step.name!r} works along each plane, but those of shape {tuple(x.shape)} hold one value:"
                " pass channel_axis=-1 if each column is a series, or for a table's rows channel_axis=0"
            )
