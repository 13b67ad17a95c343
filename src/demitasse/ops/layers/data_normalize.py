"""DataNormalizer: a list of normalising steps."""

from collections.abc import Sequence
from typing import Any, overload

from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.ops import arguments as check
from demitasse.ops.layers.normalizer import containers, frames, labels, stages
from demitasse.ops.layers.normalizer.containers import Container, Label
from demitasse.ops.layers.normalizer.steps import InputRange, PerChannel, Pipeline, Steps, pipeline


def normalize(
    x: Any, label: Any, steps: Pipeline, channel_axis: int | None, across: bool, label_channel: int | None
) -> Any:
    """`data_normalize`, with its steps checked already."""
    data, ignored = containers.to_planes("x", x, channel_axis, steps)
    is_joined = across and label is not None
    if steps.needs_planes and not (is_joined and (label_channel is None or data.shape[1] == 1)):
        stages.check_planes(data, steps, has_axis=channel_axis is not None or (data is not x and data.ndim != x.ndim))
    if label is None:
        y = stages.run(data, steps, ignored)
        return y if data is x else containers.like(x, y, channel_axis, ignored)
    target, restore = containers.label_planes(label, x, channel_axis)
    if containers.has_columns(x, channel_axis) and containers.has_columns(label, channel_axis):
        frames.check_order(label, x)
    if target.device != data.device:
        raise InputError(f"label must be on {data.device} like x, got {target.device}")
    channel = labels.data_channel(label_channel, data, target)
    if is_joined:
        y, result = labels.joined(data, target, steps, channel)
    else:
        y, result = stages.run(data, steps, ignored), labels.apart(target, steps, data.shape[1], channel)
    return containers.like(x, y, channel_axis, ignored), restore(result)


@overload
def data_normalize(
    x: Container,
    steps: Steps,
    *,
    input_mean: PerChannel | None = ...,
    input_stdev: PerChannel | None = ...,
    input_range: InputRange | None = ...,
    output_range: Sequence[float] = ...,
    ignore_channels: Sequence[int] = ...,
    channel_axis: int | None = ...,
    ignore_nan: bool = ...,
    label: None = ...,
    across_data_and_label: bool = ...,
    label_data_channel: int | None = ...,
) -> Container: ...
@overload
def data_normalize(
    x: Container,
    steps: Steps,
    *,
    input_mean: PerChannel | None = ...,
    input_stdev: PerChannel | None = ...,
    input_range: InputRange | None = ...,
    output_range: Sequence[float] = ...,
    ignore_channels: Sequence[int] = ...,
    channel_axis: int | None = ...,
    ignore_nan: bool = ...,
    label: Label,
    across_data_and_label: bool = ...,
    label_data_channel: int | None = ...,
) -> tuple[Container, Label]: ...
def data_normalize(
    x: Any,
    steps: Steps,
    *,
    input_mean: PerChannel | None = None,
    input_stdev: PerChannel | None = None,
    input_range: InputRange | None = None,
    output_range: Sequence[float] = (0, 1),
    ignore_channels: Sequence[int] = (),
    channel_axis: int | None = None,
    ignore_nan: bool = False,
    label: Any = None,
    across_data_and_label: bool = False,
    label_data_channel: int | None = None,
) -> Any:
    """Apply `steps`, in order, to each plane of `(N, C, ...)`. A 1-D input is one plane.

    - `"log"`: the natural logarithm.
    - `"center"`: minus `input_mean`, or else the plane's mean.
    - `"stdev"`: over `input_stdev`, or else the plane's population deviation; a constant plane stays.
    - `"range"`: `input_range`, or else the plane's extremes, mapped linearly to `output_range`.
    - `"additive"`: the running sum along the flattened plane.
    - `"returns"`: `x[t] / x[t-1] - 1` along the flattened plane; the first is 0.

    With `channel_axis=-1`, `x` is a `(T, C)` table or `(N, T, C)` sequences, and a plane is a column. A pandas
    DataFrame or Series is such a table, and gives one back. With `ignore_nan`, a NaN is a gap: it stays, and the steps
    skip it.

    `input_mean`, `input_stdev` and the two ends of `input_range` are each a number or one for each channel, and
    `ignore_channels` pass through. With `label` the result is a pair. The label takes the same steps with its own
    statistics, or, with `across_data_and_label`, as the continuation of the data's planes. `label_data_channel` names
    the data channel that a label of one channel belongs to.

    >>> dt.data_normalize(torch.tensor([2.0, 3.0, 6.0]), ["range", "additive"])
    tensor([0.0000, 0.2500, 1.2500])
    >>> prices = torch.tensor([[2.0, 10.0], [torch.nan, 5.0], [3.0, 10.0]])
    >>> dt.data_normalize(prices, "returns", channel_axis=-1, ignore_nan=True)
    tensor([[ 0.0000,  0.0000],
            [    nan, -0.5000],
            [ 0.5000,  1.0000]])
    """
    if type(x) is not Tensor and containers.has_columns(x, channel_axis):
        input_mean, input_stdev, input_range = frames.aligned([input_mean, input_stdev, input_range], x)
    lowered = pipeline(steps, input_mean, input_stdev, input_range, output_range, ignore_channels, ignore_nan)
    across = check.flag("across_data_and_label", across_data_and_label)
    return normalize(x, label, lowered, channel_axis, across, label_data_channel)
