"""The layers as modules. Each takes the arguments of its function, and checks them when it is made."""

import warnings
from collections.abc import Sequence
from typing import Any, Final, Self, overload

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse.ops.arguments import Data, flag, integer
from demitasse.ops.layers import gram as _gram
from demitasse.ops.layers import lrn as _lrn
from demitasse.ops.layers import mvn as _mvn
from demitasse.ops.layers import tv_loss as _tv_loss
from demitasse.ops.layers.data_normalize import normalize
from demitasse.ops.layers.gram import Gradient, Normalization, gram
from demitasse.ops.layers.lrn import Region, local_response_norm, lrn
from demitasse.ops.layers.mvn import mvn
from demitasse.ops.layers.normalizer import containers, fitting, frames, stages, stored
from demitasse.ops.layers.normalizer.containers import Container, Label
from demitasse.ops.layers.normalizer.steps import (
    InputRange,
    PerChannel,
    Pipeline,
    Statistics,
    Steps,
    frozen,
    pipeline,
)
from demitasse.ops.layers.norms import group_norm, instance_norm
from demitasse.ops.layers.tv_loss import Reduction, tv_loss

__all__ = [
    "LRN", "MVN", "DataNormalizer", "Gram", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d",
    "LocalResponseNorm", "TVLoss", "accelerate",
]  # fmt: skip

for _function in ("gram", "group_norm", "local_response_norm", "lrn", "mvn", "normalize", "tv_loss"):
    torch.fx.wrap(_function)  # One node in a traced graph, like PyTorch's own layers.


class _Layer(torch.nn.Module):
    """Keeps a function's arguments as attributes."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self._names = tuple(arguments)
        self.__dict__.update(arguments)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())


class LRN(_Layer):
    """Caffe's local response normalisation: see `demitasse.lrn`."""

    def __init__(
        self, size: int = 5, alpha: float = 1.0, beta: float = 0.75, k: float = 1.0, region: Region = "across_channels"
    ) -> None:
        _lrn.lower(size, alpha, beta, k, region)
        super().__init__(size=size, alpha=alpha, beta=beta, k=k, region=region)

    def forward(self, x: Data) -> Data:
        return lrn(x, **self._arguments())


class MVN(_Layer):
    """Mean-variance normalisation: see `demitasse.mvn`."""

    def __init__(self, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9) -> None:
        _mvn.lower(normalize_variance, across_channels, eps)
        super().__init__(normalize_variance=normalize_variance, across_channels=across_channels, eps=eps)

    def forward(self, x: Data) -> Data:
        return mvn(x, **self._arguments())


class Gram(_Layer):
    """Gram matrices: see `demitasse.gram`."""

    def __init__(
        self,
        axis: int = 2,
        alpha: float = 1.0,
        beta: float = 1.0,
        normalize: Normalization | None = None,
        gradient: Gradient = "exact",
    ) -> None:
        _gram.lower(axis, alpha, beta, normalize, gradient)
        super().__init__(axis=axis, alpha=alpha, beta=beta, normalize=normalize, gradient=gradient)

    def forward(self, x: Data) -> Data:
        return gram(x, **self._arguments())


class TVLoss(_Layer):
    """Total variation: see `demitasse.tv_loss`."""

    def __init__(self, beta: float = 2.0, reduction: Reduction = "sum", isotropic: bool = True) -> None:
        _tv_loss.lower(beta, reduction, isotropic)
        super().__init__(beta=beta, reduction=reduction, isotropic=isotropic)

    def forward(self, x: Data) -> Data:
        return tv_loss(x, **self._arguments())


class DataNormalizer(_Layer):
    """Normalising steps: see `demitasse.data_normalize`. A label is the second argument of the call.

    >>> norm = dt.nn.DataNormalizer(["center", "stdev"], channel_axis=-1).fit(torch.tensor([[1.0, 10.0], [3.0, 30.0]]))
    >>> norm(torch.tensor([[4.0, 0.0]]))
    tensor([[ 2., -2.]])
    >>> norm.inverse(torch.tensor([[2.0, -2.0]]))
    tensor([[4., 0.]])
    """

    _version = stored.VERSION
    # The statistics are numbers and not buffers, which `model.half()` would round.
    statistics: tuple[Statistics, ...] = ()  # For each step, once they are fitted or loaded.
    columns: tuple[str | None, ...] = ()  # One for each channel of a fit, with its name if it had one.
    channel_axis: int | None = None
    ignore_nan: bool = False
    _given_columns: tuple[str, ...] = ()
    across_data_and_label: bool
    label_data_channel: int | None

    def __init__(
        self,
        steps: Steps,
        *,
        input_mean: PerChannel | None = None,
        input_stdev: PerChannel | None = None,
        input_range: InputRange | None = None,
        output_range: Sequence[float] = (0, 1),
        ignore_channels: Sequence[int] = (),
        channel_axis: int | None = None,
        ignore_nan: bool = False,
        across_data_and_label: bool = False,
        label_data_channel: int | None = None,
    ) -> None:
        given = {
            "steps": steps,
            "input_mean": input_mean,
            "input_stdev": input_stdev,
            "input_range": input_range,
            "output_range": output_range,
            "ignore_channels": ignore_channels,
        }
        super().__init__(
            **{name: frozen(name, value) for name, value in given.items()},
            channel_axis=None if channel_axis is None else integer("channel_axis", channel_axis),
            ignore_nan=flag("ignore_nan", ignore_nan),
            across_data_and_label=flag("across_data_and_label", across_data_and_label),
            label_data_channel=label_data_channel,
        )
        self._pipeline(())
        bounds = input_range if isinstance(input_range, tuple | list) else ()
        orders = {frames.row_names(each) for each in (input_mean, input_stdev, *bounds)} - {()}
        if len(orders) > 1:
            raise InputError(f"the statistics must be for the same columns in one order, got {sorted(orders)}")
        self._given_columns = self.columns = orders.pop() if orders else ()

    def _pipeline(self, statistics: tuple[Statistics, ...]) -> Pipeline:
        given = self.input_mean, self.input_stdev, self.input_range
        columns = self.columns if statistics else ()
        return pipeline(
            self.steps, *given, self.output_range, self.ignore_channels, self.ignore_nan, statistics, columns
        )

    def _positions(self, x: Any) -> list[int] | None:
        """Of the columns of a pandas object among those that were fitted, unless they are just those."""
        return frames.positions(x, self.columns) if self._goes_by_name(x) else None  # type: ignore[arg-type]

    def _goes_by_name(self, x: Any) -> bool:
        return bool(self.columns) and self.columns[0] is not None and containers.has_columns(x, self.channel_axis)

    @overload
    def forward(self, x: Container, label: None = ...) -> Container: ...
    @overload
    def forward(self, x: Container, label: Label) -> tuple[Container, Label]: ...
    def forward(self, x: Any, label: Any = None) -> Any:
        steps, channel = self._pipeline(self.statistics), self.label_data_channel
        if channel is None and label is not None and self._goes_by_name(label) and frames.has_names(label):
            if not self.across_data_and_label:
                return self.forward(x), self.forward(label)
            own = self._positions(label) or list(range(len(self.columns)))
            if len(own) > 1 and self._positions(label) != self._positions(x):
                raise InputError("a label that continues x must have the columns of x in their order, or one of them")
            channel = own[0] if len(own) == 1 else None
        if (chosen := self._positions(x)) is not None:
            steps = steps.for_channels(chosen, len(self.columns))
            if label is not None and channel is not None:
                if channel % len(self.columns) not in chosen:
                    raise InputError(f"x must have the label's column, {self.columns[channel % len(self.columns)]!r}")
                channel = chosen.index(channel % len(self.columns))
        return normalize(x, label, steps, self.channel_axis, self.across_data_and_label, channel)

    def fit(self, x: Container) -> Self:
        """Fix the statistics of each step that is given none, by channel over all of `x`. Returns the module.

        After a fit on a DataFrame, the columns of later ones are matched by name, and any of them may be left out.
        """
        steps = self._pipeline(())
        data, ignored = containers.to_planes("x", x, self.channel_axis, steps)
        if self.channel_axis is None and data.ndim == len(getattr(x, "shape", ())):
            stages.check_planes(data, steps.with_steps([step for step in steps.steps if not step.measures]), False)
        is_named = containers.has_columns(x, self.channel_axis) and frames.has_names(x)
        names = frames.column_names(x) if is_named else self._given_columns
        if self._given_columns not in ((), names):
            raise InputError(f"x must have the columns of the given statistics, in their order: {self._given_columns}")
        self.statistics = fitting.fit(data, steps, ignored, names or range(data.shape[1]))
        self.columns = names or (None,) * data.shape[1] * any(self.statistics)
        return self

    def inverse(self, y: Container, channels: int | str | Sequence[int | str] | None = None) -> Container:
        """Undo the steps, which must have fixed statistics and no `"returns"`. Gradients pass through.

        If `y` has only some of the data's channels, as a forecast may, `channels` has their positions or names.
        """
        steps = self._pipeline(self.statistics)
        chosen = self._positions(y) if channels is None else fitting.chosen_channels(channels, self.columns)
        if chosen is not None:
            steps = steps.for_channels(chosen, len(self.columns) or None)
        data, ignored = containers.to_planes("y", y, self.channel_axis, steps)
        if chosen is not None and len(chosen) != data.shape[1]:
            raise InputError(
                f"y must have {len(chosen)} along its axis of channels, but has {data.shape[1]}: its shape is"
                f" {tuple(y.shape)}, and channel_axis is {self.channel_axis}. Add an axis, if y is one channel's"
            )
        return containers.like(y, fitting.inverse(data, steps, ignored), self.channel_axis, ignored)

    def extra_repr(self) -> str:
        return super().extra_repr() + (", with fixed statistics" if any(self.statistics) else "")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        entries = stored.entries(self._pipeline(self.statistics).steps, self.columns)
        destination.update({prefix + key: value for key, value in entries.items()})

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
    ) -> None:  # fmt: skip
        steps = self._pipeline(self.statistics).steps
        keys = [key for key in (*stored.keys(steps), stored.CHANNELS) if key and prefix + key in state_dict]
        if stored.CHANNELS in keys:  # A fit fixes every step.
            missing_keys += [prefix + key for key in stored.keys(steps) if key and key not in keys]
        elif local_metadata.get("version", 1) > 1:
            missing_keys += [prefix + key for key in stored.entries(steps, ()) if key not in keys]
        try:
            if keys:
                self.statistics, self.columns = stored.read({key: state_dict.pop(prefix + key) for key in keys}, steps)
        except ValueError as error:
            error_msgs.append(f"{prefix}{error}")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


class LocalResponseNorm(torch.nn.LocalResponseNorm):
    """`torch.nn.LocalResponseNorm`, with its arguments, defaults and results, on the fused kernels."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class GroupNorm(torch.nn.GroupNorm):
    """`torch.nn.GroupNorm`, with its arguments, state and results, on the fused kernels."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


@torch.fx.wrap  # With the module, so that a traced graph follows `train` and `eval`.
def _instance_norm(module: Any, input: Tensor) -> Tensor:
    return instance_norm(
        input, module._sides, module.num_features, module.running_mean, module.running_var, module.weight, module.bias,
        module.training or not module.track_running_stats, module.momentum or 0.0, module.eps,
    )  # fmt: skip


class _InstanceNorm:
    """The forward of the three instance norms."""

    def forward(self: Any, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            batch = input if input.dim() == self._sides + 2 else input.unsqueeze(0)
            y = F.instance_norm(
                batch, self.running_mean, self.running_var, self.weight, self.bias,
                self.training or not self.track_running_stats, 0.0 if self.momentum is None else self.momentum,
                self.eps,
            )  # fmt: skip
            return y.view_as(input)
        return _instance_norm(self, input)


class InstanceNorm1d(_InstanceNorm, torch.nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d`, with its arguments, state and results, on the fused kernels."""

    _sides: Final[int] = 1


class InstanceNorm2d(_InstanceNorm, torch.nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d`, with its arguments, state and results, on the fused kernels."""

    _sides: Final[int] = 2


class InstanceNorm3d(_InstanceNorm, torch.nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d`, with its arguments, state and results, on the fused kernels."""

    _sides: Final[int] = 3


_DROP_INS: dict[type, type] = {
    getattr(torch.nn, ours.__name__): ours
    for ours in (GroupNorm, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d, LocalResponseNorm)
}


def accelerate[Model: torch.nn.Module](model: Model) -> Model:
    """Swap each `GroupNorm`, `InstanceNorm` and `LocalResponseNorm` in `model` for ours, in place; return the model.

    Parameters, hooks and references to the modules stay the same objects, so an optimiser keeps working. Subclasses,
    which may compute something else, are left alone. It warns if the model has none of these layers.

    >>> model = dt.accelerate(torch.nn.Sequential(torch.nn.GroupNorm(2, 6)))
    >>> type(model[0]) is dt.nn.GroupNorm
    True
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    found = [module for module in model.modules() if type(module) in _DROP_INS]
    for module in found:
        module.__class__ = _DROP_INS[type(module)]
    if not found:
        warnings.warn(f"accelerate found nothing to swap: {_why_nothing(model)}", stacklevel=2)
    return model


def _why_nothing(model: torch.nn.Module) -> str:
    if any(type(module).__name__.startswith("LazyInstanceNorm") for module in model.modules()):
        return "its norms are lazy: call the model once first"
    kinds = {type(module) for module in model.modules() if isinstance(module, tuple(_DROP_INS))}
    if subclasses := sorted(kind.__name__ for kind in kinds if kind not in _DROP_INS.values()):
        return f"it leaves subclasses alone, such as {', '.join(subclasses)}"
    return (
        "the model is accelerated already" if kinds else "the model has no GroupNorm, InstanceNorm or LocalResponseNorm"
    )
