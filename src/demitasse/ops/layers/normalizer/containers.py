"""From what users pass, with its channels on any axis, to a tensor of `(N, C, ...)`; and back."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.ops import arguments as check
from demitasse.ops.layers.normalizer import frames
from demitasse.ops.layers.normalizer.steps import Pipeline

Container = TypeVar("Container", bound=Tensor | NDArray[Any] | frames.Pandas)
Label = TypeVar("Label", bound=Tensor | NDArray[Any] | frames.Pandas)
_NO_STEPS = Pipeline((0.0, 1.0), (), False)


def _is_one_sample(axes: int, axis: int) -> bool:
    """A table has no batch, and nor has what starts with its channels."""
    return axes == 2 or axis in (0, -axes)


def _arranged(x: Tensor, channel_axis: int | None) -> Tensor:
    axes = x.ndim
    if channel_axis is None:
        return x if axes > 1 else x[None, None]
    if not -max(axes, 2) <= check.integer("channel_axis", channel_axis) < max(axes, 2):
        raise InputError(f"channel_axis must name an axis of shape {tuple(x.shape)}, got {channel_axis}")
    if axes == 1:
        return x[None, None]
    return x.movedim(channel_axis, 0).unsqueeze(0) if _is_one_sample(axes, channel_axis) else x.movedim(channel_axis, 1)


def _restored(y: Tensor, axes: int, channel_axis: int | None) -> Tensor:
    if axes == 1:
        return y[0, 0]
    if channel_axis is None:
        return y
    return y.squeeze(0).movedim(0, channel_axis) if _is_one_sample(axes, channel_axis) else y.movedim(1, channel_axis)


def _check_axis(planes: Tensor, pipeline: Pipeline) -> None:
    """A fit on a DataFrame needs no `channel_axis`, but windows of its rows do."""
    if pipeline.columns[0] is not None and planes.ndim == 3 and 1 < planes.shape[1] == planes.shape[2]:
        raise InputError(
            f"either of the last axes of shape {tuple(planes.shape)} could be the columns that were fitted: make the"
            " DataNormalizer with channel_axis=-1 for (N, T, C), or channel_axis=1 for (N, C, T)"
        )


def to_planes(name: str, x: Any, channel_axis: int | None, pipeline: Pipeline) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor, and its ignored channels. A pandas object's channels are its columns, unless the axis is given."""
    if isinstance(x, Tensor) or not frames.is_pandas(x):
        planes = _arranged(check.tensor(name, x, 1), channel_axis)
        if pipeline.columns and channel_axis is None:
            _check_axis(planes, pipeline)
        return planes, pipeline.ignored_among(planes.shape[1])
    if not has_columns(x, channel_axis):
        return to_planes(name, frames.to_array(name, x, ()), channel_axis, pipeline)
    ignored = pipeline.ignored_among(len(frames.column_names(x)))
    return _arranged(check.tensor(name, frames.to_array(name, x, ignored), 2), 1), ignored


def like(given: Any, y: Tensor, channel_axis: int | None, ignored: Sequence[int]) -> Any:
    """Undoes `to_planes`."""
    if isinstance(given, Tensor) or not frames.is_pandas(given):
        return check.like(given, _restored(y, given.ndim, channel_axis))
    axis, passing = (1, ignored) if has_columns(given, channel_axis) else (0, ())
    return frames.from_array(given, _restored(y, 2, axis).numpy(), passing)


def has_columns(x: Any, channel_axis: int | None) -> bool:
    """Whether `x` is a pandas object whose columns are the channels."""
    return not isinstance(x, Tensor) and frames.is_pandas(x) and (x.ndim == 1 or channel_axis in (None, 1, -1))


def label_planes(label: Any, x: Any, channel_axis: int | None) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """A label as `(N, C, ...)`, and what turns such a tensor back. One with as many axes as `x` is read as that is."""
    if has_columns(x, channel_axis):
        channel_axis = 1
    is_unbatched = x.ndim == 1 or (channel_axis is not None and _is_one_sample(x.ndim, channel_axis))
    is_pandas = frames.is_pandas(label)
    given = check.tensor("label", frames.to_array("label", label, ()) if is_pandas else label, 0)
    is_like_x = channel_axis is not None and label.ndim == x.ndim > 1
    if is_like_x or (is_pandas and is_unbatched):
        axis = channel_axis if is_like_x else 1
        return to_planes("label", given, axis, _NO_STEPS)[0], lambda y: like(label, y, axis, ())

    def restore(y: Tensor) -> Any:
        y = y.reshape(given.shape)
        return frames.from_array(label, y.numpy(force=True), ()) if is_pandas else check.like(label, y)

    return given if given.ndim > 1 else given.reshape(1, 1, -1) if is_unbatched else given.reshape(-1, 1), restore
