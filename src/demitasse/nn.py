"""The layers as modules. Each takes the arguments of its function, and checks them when it is made."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from demitasse.ops.arguments import Data, flag
from demitasse.ops.layers import gram as _gram
from demitasse.ops.layers import lrn as _lrn
from demitasse.ops.layers import mvn as _mvn
from demitasse.ops.layers import normalizer_steps
from demitasse.ops.layers import tv_loss as _tv_loss
from demitasse.ops.layers.data_normalize import data_normalize
from demitasse.ops.layers.gram import gram
from demitasse.ops.layers.lrn import local_response_norm, lrn
from demitasse.ops.layers.mvn import mvn
from demitasse.ops.layers.normalizer_steps import PerChannel
from demitasse.ops.layers.tv_loss import tv_loss

__all__ = ["LRN", "MVN", "DataNormalizer", "Gram", "LocalResponseNorm", "TVLoss", "accelerate"]

for _function in ("data_normalize", "gram", "local_response_norm", "lrn", "mvn", "tv_loss"):
    torch.fx.wrap(_function)  # One node in a traced graph, like PyTorch's own layers.

Model = TypeVar("Model", bound=torch.nn.Module)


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
        self, size: int = 5, alpha: float = 1.0, beta: float = 0.75, k: float = 1.0, region: str = "across_channels"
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
        normalize: str | None = None,
        gradient: str = "exact",
    ) -> None:
        _gram.lower(axis, alpha, beta, normalize, gradient)
        super().__init__(axis=axis, alpha=alpha, beta=beta, normalize=normalize, gradient=gradient)

    def forward(self, x: Data) -> Data:
        return gram(x, **self._arguments())


class TVLoss(_Layer):
    """Total variation: see `demitasse.tv_loss`."""

    def __init__(self, beta: float = 2.0, reduction: str = "sum", isotropic: bool = True) -> None:
        _tv_loss.lower(beta, reduction, isotropic)
        super().__init__(beta=beta, reduction=reduction, isotropic=isotropic)

    def forward(self, x: Data) -> Data:
        return tv_loss(x, **self._arguments())


class DataNormalizer(_Layer):
    """Normalising steps: see `demitasse.data_normalize`. A label is the second argument of the call."""

    def __init__(
        self,
        steps: str | Sequence[str],
        *,
        input_mean: PerChannel | None = None,
        input_stdev: PerChannel | None = None,
        input_range: Sequence[float] | None = None,
        output_range: Sequence[float] = (0, 1),
        ignore_channels: Sequence[int] = (),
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
        normalizer_steps.pipeline(*given.values())
        flag("across_data_and_label", across_data_and_label)
        frozen = {name: normalizer_steps.frozen(name, value) for name, value in given.items()}
        super().__init__(**frozen, across_data_and_label=across_data_and_label, label_data_channel=label_data_channel)

    def forward(self, x: Data, label: Data | None = None) -> Data | tuple[Data, Data]:
        return data_normalize(x, label=label, **self._arguments())


class LocalResponseNorm(torch.nn.LocalResponseNorm):
    """`torch.nn.LocalResponseNorm`, with its arguments, defaults and results, on the fused kernels."""

    def forward(self, input: Tensor) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


def accelerate(model: Model) -> Model:
    """Swap each `torch.nn.LocalResponseNorm` in `model` for ours, in place, and return the model.

    Hooks and references to the modules stay valid. Subclasses, which may compute something else, are left alone.

    >>> model = dt.accelerate(torch.nn.Sequential(torch.nn.LocalResponseNorm(5)))
    >>> type(model[0]) is dt.nn.LocalResponseNorm
    True
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if type(module) is torch.nn.LocalResponseNorm:
            module.__class__ = LocalResponseNorm
    return model
