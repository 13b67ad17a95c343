"""Normalising a label beside its data, or as their continuation."""

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.backends.spec import dense, is_channels_last
from demitasse.ops import arguments as check
from demitasse.ops.layers.normalizer import stages
from demitasse.ops.layers.normalizer.steps import Pipeline
from demitasse.ops.layers.planes import flat


def data_channel(given: int | None, x: Tensor, label: Tensor) -> int | None:
    if given is None:
        return None
    channel, channels = check.integer("label_data_channel", given), x.shape[1]
    if not -channels <= channel < channels:
        raise InputError(f"label_data_channel must be among the {channels} channels, got {given}")
    if label.shape[1] != 1:
        raise InputError(f"label_data_channel={given} needs a label of one channel, got {label.shape[1]}")
    return channel + channels if channel < 0 else channel


def _pipeline_of(label: Tensor, pipeline: Pipeline, channels: int, channel: int | None) -> Pipeline:
    if channel is not None:
        return pipeline.for_channels((channel,), channels)
    if label.shape[1] == channels:
        return pipeline
    if pipeline.channels > 1:
        raise InputError(
            f"{pipeline.source} is for {channels} channels, but label has {label.shape[1]}:"
            " pass label_data_channel to say whose numbers a label of one channel takes"
        )
    return Pipeline(pipeline.output_range, (), pipeline.gaps).with_steps(pipeline.steps)


def apart(label: Tensor, pipeline: Pipeline, channels: int, channel: int | None) -> Tensor:
    """The label, with statistics of its own. The data has so many `channels`."""
    own = _pipeline_of(label, pipeline, channels, channel)
    ignored = own.ignored_among(label.shape[1])
    if own.needs_planes and stages.holds_single_values(label):
        if "returns" in own.stages and len(set(ignored)) < label.shape[1]:
            raise InputError(
                "the return of a label of one value would be 0: pass across_data_and_label=True to take it from the"
                " data's last value"
            )
        own = own.with_steps([step for step in own.steps if not step.measures])
    return stages.run(label, own, ignored)


def joined(x: Tensor, label: Tensor, pipeline: Pipeline, channel: int | None) -> tuple[Tensor, Tensor]:
    """The data and the label, normalised as one."""
    if label.shape[0] != x.shape[0] or (channel is None and label.shape[1] != x.shape[1]):
        raise InputError(
            f"across_data_and_label needs a label plane for each plane of x, or label_data_channel and one for each"
            f" sample; got shapes {tuple(x.shape)} and {tuple(label.shape)}, with the channels second"
        )
    planes, channels = flat(x), x.shape[1]
    size, ignored = planes.shape[2], pipeline.ignored_among(channels)
    if channel is None:
        both = stages.run(torch.cat([planes, flat(label)], 2), pipeline, ignored)
        y = both[..., :size].to(x.dtype)
    else:
        own = pipeline.for_channels((channel,), channels)
        both = stages.run(torch.cat([planes[:, channel : channel + 1], flat(label)], 2), own, own.ignored)
        y = stages.run(planes, pipeline, ignored) if channels > 1 else planes
        y = y.slice_scatter(both[..., :size].to(x.dtype), 1, channel, channel + 1)
    tail = both[..., size:].to(label.dtype).reshape(label.shape)
    return dense(y.reshape(x.shape), is_channels_last(x)), dense(tail, is_channels_last(label))
