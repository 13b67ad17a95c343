"""Layers of type `Python`. Defining a subclass of `Layer` registers it: a model file never imports anything."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse.caffe.blob import Blob
from demitasse.net.layers import base
from demitasse.net.limits import Shape


class Layer:
    """Has `param_str` and `phase` by the time of `setup`. It cannot have weights: a `demitasse.Layer` can."""

    param_str: str
    phase: int

    def __init_subclass__(cls) -> None:
        adapter = type(cls.__name__, (_Adapter,), {"kind": cls})
        for module in {cls.__module__, cls.__module__.rpartition(".")[2]}:
            base.register_layer(f"{module}.{cls.__name__}")(adapter)

    def setup(self, bottom: list[Blob], top: list[Blob]) -> None:
        pass

    def reshape(self, bottom: list[Blob], top: list[Blob]) -> None:
        pass

    def forward(self, bottom: list[Blob], top: list[Blob]) -> None:
        pass

    def backward(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        pass


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, adapter: "_Adapter", *bottoms: Tensor) -> tuple[Tensor, ...]:
        bottom, top = ctx.blobs = adapter.reshaped([tuple(x.shape) for x in bottoms], bottoms)
        ctx.layer, ctx.device = adapter.layer, adapter.get_buffer("like").device
        adapter.layer.forward(bottom, top)
        return tuple(blob.values.tensor(blob.shape, ctx.device) for blob in top)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        bottom, top = ctx.blobs
        for blob, gradient in zip([*bottom, *top], [*[None] * len(bottom), *gradients], strict=True):
            blob.gradient.put(gradient)
        ctx.layer.backward(top, list(ctx.needs_input_grad[1:]), bottom)
        return None, *(blob.gradient.tensor(blob.shape, ctx.device) for blob in bottom)


class _Adapter(base.Layer):
    section = "python_param"
    kind: type[Layer]

    def setup(self) -> None:
        self.layer = self.kind()
        self.layer.param_str, self.layer.phase = self.p.param_str, int(not self.training)
        self._top_shapes: list[Shape] | None = None
        self.register_buffer("like", torch.empty(0), persistent=False)

    def reshaped(self, shapes: Sequence[Shape], values: Sequence[Tensor] = ()) -> tuple[list[Blob], list[Blob]]:
        """New blobs for one call, so that those of an earlier call still serve its backward."""
        bottom, top = list(map(Blob, shapes)), list(map(Blob, self._top_shapes or [(0,)] * len(self.top_names)))
        for blob, x in zip(bottom, values, strict=False):
            blob.put(x)
        if self._top_shapes is None:
            self.layer.setup(bottom, top)
        self.layer.reshape(bottom, top)
        self._top_shapes = [blob.shape for blob in top]
        return bottom, top

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        return [blob.shape for blob in self.reshaped(bottoms)[1]]

    def forward(self, *bottoms: Tensor) -> tuple[Tensor, ...]:
        return _Recorded.apply(self, *bottoms)
