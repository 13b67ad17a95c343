"""DataNormalizer: a list of normalising steps."""

import math
from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.spec import dense, is_channels_last, working_type
from demitasse.ops import arguments as check
from demitasse.ops.arguments import Data
from demitasse.ops.layers.normalizer_steps import PerChannel, Pipeline, Rescale, Stage, pipeline
from demitasse.ops.layers.planes import rescale, returns, running_sum


def _run_stage(x: Tensor, stage: Stage, ignored: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if isinstance(stage, str):
        return (returns if stage == "returns" else running_sum).run((x,), (ignored, dtype))
    return rescale.run((x,), (*stage, ignored, dtype))


def _run(x: Tensor, stages: Sequence[Stage], ignored: tuple[int, ...]) -> Tensor:
    if not stages:
        return x.clone()
    dtype = x.dtype
    for stage in stages[:-1]:
        x = _run_stage(x, stage, ignored, working_type(dtype))
    return _run_stage(x, stages[-1], ignored, dtype)


def _check_channels(lowered: Pipeline, channels: int) -> tuple[int, ...]:
    """Check what is given by channel against the data, and give the ignored channels."""
    if lowered.by_channel and len(lowered.by_channel[1]) != channels:
        name, numbers = lowered.by_channel
        raise InputError(f"{name} must be one number or one for each of {channels} channels, got {numbers}")
    if not lowered.ignored:
        return ()
    if not -channels <= min(lowered.ignored) <= max(lowered.ignored) < channels:
        raise InputError(f"ignore_channels must be among the {channels} channels, got {lowered.ignored}")
    return tuple([c + channels if c < 0 else c for c in lowered.ignored])


def _is_table(shape: torch.Size) -> bool:
    """Whether there are planes, and each holds one value."""
    return (len(shape) == 2 or shape[-1] == 1) and math.prod(shape) == shape[0] * shape[1] > 0


def _normalize(x: Tensor, lowered: Pipeline, ignored: tuple[int, ...]) -> Tensor:
    if lowered.measuring_steps and _is_table(x.shape):
        raise InputError(
            f"the step {lowered.measuring_steps[0]!r} needs statistics, but each plane of shape {tuple(x.shape)} holds"
            " one value: for a table, pass x.T[None] to normalise its columns or x[:, None] to normalise its rows"
        )
    return _run(x, lowered.stages, ignored)


def _for_channel(stages: Sequence[Stage], c: int) -> list[Stage]:
    """The stages with the numbers of one channel alone."""
    return [
        stage if isinstance(stage, str) else Rescale(*stage[:5], *[(row[c % len(row)],) for row in stage[5:]])
        for stage in stages
    ]


def _apart(
    x: Tensor, label: Tensor, lowered: Pipeline, ignored: tuple[int, ...], channel: int | None
) -> tuple[Tensor, Tensor]:
    stages: Sequence[Stage] = lowered.single_value_stages if math.prod(label.shape[2:]) == 1 else lowered.stages
    if channel is not None:
        return _normalize(x, lowered, ignored), _run(
            label, () if channel in ignored else _for_channel(stages, channel), ()
        )
    if label.shape[1] == x.shape[1]:
        return _normalize(x, lowered, ignored), _run(label, stages, ignored)
    if lowered.by_channel:
        raise InputError(
            f"{lowered.by_channel[0]} is given for {x.shape[1]} channels, but label has {label.shape[1]}:"
            " pass label_data_channel to say whose numbers a label of one channel takes"
        )
    return _normalize(x, lowered, ignored), _run(label, stages, ())


def _joined(
    x: Tensor, label: Tensor, lowered: Pipeline, ignored: tuple[int, ...], channel: int | None
) -> tuple[Tensor, Tensor]:
    if label.shape[0] != x.shape[0] or (channel is None and label.shape[1] != x.shape[1]):
        raise InputError(
            f"across_data_and_label needs a label plane for each plane of x, or label_data_channel and one for each"
            f" sample; got shapes {tuple(x.shape)} and {tuple(label.shape)}"
        )
    planes, tails = x.unsqueeze(-1).flatten(2), label.unsqueeze(-1).flatten(2)
    size = planes.shape[2]
    if channel is None:
        both = _normalize(torch.cat([planes, tails], 2), lowered, ignored)
        y = both[..., :size].to(x.dtype)
    else:
        both = torch.cat([planes[:, channel : channel + 1], tails], 2)
        both = _run(both, () if channel in ignored else _for_channel(lowered.stages, channel), ())
        y = _normalize(planes, lowered, ignored) if x.shape[1] > 1 else planes
        y = y.slice_scatter(both[..., :size].to(x.dtype), 1, channel, channel + 1)
    tail = both[..., size:].to(label.dtype).reshape(label.shape)
    return dense(y.reshape(x.shape), is_channels_last(x)), dense(tail, is_channels_last(label))


def _label_channel(given: int | None, x: Tensor, label: Tensor) -> int | None:
    if given is None:
        return None
    channel, channels = check.integer("label_data_channel", given), x.shape[1]
    if not -channels <= channel < channels:
        raise InputError(f"label_data_channel must be among the {channels} channels, got {given}")
    if label.shape[1] != 1:
        raise InputError(f"label_data_channel={given} needs a label of one channel, got shape {tuple(label.shape)}")
    return channel + channels if channel < 0 else channel


@overload
def data_normalize(
    x: Data,
    steps: str | Sequence[str],
    *,
    input_mean: PerChannel | None = ...,
    input_stdev: PerChannel | None = ...,
    input_range: Sequence[float] | None = ...,
    output_range: Sequence[float] = ...,
    ignore_channels: Sequence[int] = ...,
    label: None = ...,
    across_data_and_label: bool = ...,
    label_data_channel: int | None = ...,
) -> Data: ...
@overload
def data_normalize(
    x: Data,
    steps: str | Sequence[str],
    *,
    input_mean: PerChannel | None = ...,
    input_stdev: PerChannel | None = ...,
    input_range: Sequence[float] | None = ...,
    output_range: Sequence[float] = ...,
    ignore_channels: Sequence[int] = ...,
    label: Data,
    across_data_and_label: bool = ...,
    label_data_channel: int | None = ...,
) -> tuple[Data, Data]: ...
def data_normalize(
    x: Data,
    steps: str | Sequence[str],
    *,
    input_mean: PerChannel | None = None,
    input_stdev: PerChannel | None = None,
    input_range: Sequence[float] | None = None,
    output_range: Sequence[float] = (0, 1),
    ignore_channels: Sequence[int] = (),
    label: Data | None = None,
    across_data_and_label: bool = False,
    label_data_channel: int | None = None,
) -> Data | tuple[Data, Data]:
    """Apply `steps`, in order, to each plane of `(N, C, ...)`. A 1-D input is one plane.

    - `"log"`: the natural logarithm.
    - `"center"`: minus `input_mean`, or else the plane's mean.
    - `"stdev"`: over `input_stdev`, or else the plane's population deviation; a constant plane stays.
    - `"range"`: `input_range`, or else the plane's extremes, mapped linearly to `output_range`.
    - `"additive"`: the running sum along the flattened plane.
    - `"returns"`: `x[t] / x[t-1] - 1` along the flattened plane; the first is 0.

    `input_mean` and `input_stdev` are a number or one for each channel, and `ignore_channels` pass through. With
    `label` the result is a pair. The label takes the same steps with its own statistics, or, with
    `across_data_and_label`, as the continuation of the data's planes. `label_data_channel` names the data channel that
    a label of one channel belongs to.

    >>> dt.data_normalize(torch.tensor([2.0, 3.0, 6.0]), ["range", "additive"])
    tensor([0.0000, 0.2500, 1.2500])
    """
    data = check.tensor("x", x, 1)
    lowered = pipeline(steps, input_mean, input_stdev, input_range, output_range, ignore_channels)
    across, series = check.flag("across_data_and_label", across_data_and_label), data.ndim == 1
    data = data[None, None] if series else data
    ignored = _check_channels(lowered, data.shape[1])
    if label is None:
        y = _normalize(data, lowered, ignored)
        return check.like(x, y[0, 0] if series else y)
    given = check.tensor("label", label, 0)
    if given.device != data.device:
        raise InputError(f"label must be on {data.device} like x, got {given.device}")
    target = given if given.ndim > 1 else given.reshape(1, 1, given.numel()) if series else given.reshape(-1, 1)
    y, result = (_joined if across else _apart)(
        data, target, lowered, ignored, _label_channel(label_data_channel, data, target)
    )
    return check.like(x, y[0, 0] if series else y), check.like(label, result.reshape(given.shape))
