"""PyTorch's instance and group norm, on MVN's kernels. Their reference is PyTorch's own function."""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.torch_private import PLAIN_TYPES, is_exporting, is_jit_tracing, is_transformed
from demitasse.backends.descriptions import Rescale
from demitasse.backends.spec import Spec, working_type
from demitasse.ops import arguments as check
from demitasse.ops.layers.rescale import RescalingOperation
from demitasse.ops.operation import Arguments, Inputs, Operation


def _pytorchs_instance_norm(
    x: Tensor, mean: Tensor | None, variance: Tensor | None, weight: Tensor | None, bias: Tensor | None,
    momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    if is_exporting() or is_jit_tracing() or not x.is_cpu or len(x) > 1:
        return F.instance_norm(x, mean, variance, weight, bias, True, momentum, eps)
    # Flattened, as PyTorch 2.13's CPU gradient is wrong for one sample with a channels-last `dy`.
    return F.instance_norm(x.flatten(2), mean, variance, weight, bias, True, momentum, eps).view_as(x)


def _is_subclass(x: Tensor, weight: Tensor | None) -> bool:
    """One such as DTensor knows PyTorch's norms, and not ours."""
    return type(x) not in PLAIN_TYPES or (weight is not None and type(weight) not in PLAIN_TYPES)


class _Norm(RescalingOperation):
    """With 0 groups, it is instance norm."""

    name, schema = "norm", "int groups, float eps, ScalarType dtype"

    def description(self, groups: int, eps: float, dtype: torch.dtype) -> Rescale:
        return Rescale(center=True, spread="stdev", groups=groups, variance_eps=eps)

    def reference(self, x: Tensor, *others: Any) -> Tensor:
        *weights, groups, eps, _ = others
        if not x.numel():
            return x.clone()
        weight, bias = [each.to(x.dtype) for each in weights] or (None, None)
        if groups:
            return F.group_norm(x, groups, weight, bias, eps)
        return _pytorchs_instance_norm(x, None, None, weight, bias, 0.0, eps)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        """The rest is left to the reference, which raises PyTorch's errors."""
        (x, *weights), groups = inputs, arguments[0]
        if groups < 0 or x.channels % (groups or 1) or any(weight.shape != (x.channels,) for weight in weights):
            return False
        return x.size != groups if groups else x.positions != 1


class _AffineNorm(_Norm):
    name, tensors, differentiates = "affine_norm", ("Tensor x", "Tensor weight", "Tensor bias"), (0, 1, 2)


class _Moments(Operation):
    """Each channel's mean and unbiased variance within a plane, as a mean over the batch."""

    name = "moments"

    def reference(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x.to(working_type(x.dtype)).flatten(2), 2)
        return torch.stack([mean.mean(0), variance.mean(0)])

    def outputs(self, x: Any) -> list[Spec]:
        return [Spec((2, x.shape[1]), working_type(x.dtype), False)]

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        return inputs[0].size > 0


norm, affine_norm, moments = _Norm(), _AffineNorm(), _Moments()


def _normalize(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, dtype: Any) -> Tensor:
    arguments = groups, eps, dtype
    if weight is None:
        if bias is None:
            return norm.run((x,), arguments)
        weight = torch.ones_like(bias)
    return affine_norm.run((x, weight, torch.zeros_like(weight) if bias is None else bias), arguments)


def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """`torch.nn.functional.group_norm`."""
    data = check.tensor("input", x, 2)
    if groups < 1:
        raise InputError(f"num_groups must be at least 1, got {groups}")
    if _is_subclass(data, weight):
        return F.group_norm(data, groups, weight, bias, eps)
    dtype = data.dtype
    if dtype.itemsize == 2 and data.is_cuda and torch.is_autocast_enabled("cuda"):
        dtype = torch.float32  # As PyTorch's does there.
    y = _normalize(data, groups, weight, bias, float(eps), dtype)
    return y if data is x else check.like(x, y)


def instance_norm(
    x: Tensor, sides: int, channels: int, running_mean: Tensor | None, running_var: Tensor | None,
    weight: Tensor | None, bias: Tensor | None, use_input_stats: bool, momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    """`torch.nn.functional.instance_norm`, for planes with so many `sides`, with or without a batch."""
    data = check.tensor("input", x, 0)
    is_batched = data.ndim == sides + 2
    if not is_batched:
        if data.ndim != sides + 1:
            raise InputError(f"expected {sides + 1}D or {sides + 2}D input, got shape {tuple(data.shape)}")
        data = data.unsqueeze(0)
    if data.shape[1] != channels:
        mismatch = f"the input has {data.shape[1]} channels, but num_features is {channels}"
        if weight is not None:
            raise InputError(mismatch)
        warnings.warn(mismatch, stacklevel=2)
    if not use_input_stats:
        y = F.batch_norm(data, running_mean, running_var, weight, bias, eps=eps)
    elif _is_subclass(data, weight) or (running_mean is not None and (is_transformed() or is_jit_tracing())):
        y = _pytorchs_instance_norm(data, running_mean, running_var, weight, bias, momentum, eps)
    else:
        y = _normalize(data, 0, weight, bias, float(eps), data.dtype)
        if running_mean is not None and running_var is not None and data.numel():
            mean, variance = moments.run((data.detach(),)).to(running_mean)
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance, momentum)
    return y if data is x else check.like(x, y if is_batched else y.squeeze(0))
