"""`VGGFeatures`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demitasse import backends
from demitasse._support.torch_private import constant_when_compiled, is_exporting, never_compiled, with_autograd
from demitasse.backends.pool import CPU
from demitasse.net import compiled
from demitasse.ops.nets.convolution import EMULATED_ON_CPU
from demitasse.ops.operators import define_operator
from demitasse.options import File, Pooling, Preprocess, StyleOptions, layer_shares
from demitasse.style.nn.base import FrozenModule, autocast_type


class VGGFeatures(FrozenModule):
    """From RGB images in [0, 1], `(N, 3, H, W)`, to a dict of the named layers' outputs, which are channels-last.

    It normalises the images itself, and runs on their device. The other arguments are those of `stylize`.

    >>> vgg = dt.VGGFeatures(["relu1_2", "relu3_3"])
    >>> {layer: tuple(y.shape) for layer, y in vgg(torch.rand(2, 3, 32, 48)).items()}
    {'relu1_2': (2, 64, 32, 48), 'relu3_3': (2, 256, 8, 12)}
    """

    def __init__(
        self,
        layers: str | Sequence[str],
        backbone: File = "vgg16",
        *,
        pooling: Pooling = "max",
        preprocess: Preprocess | None = None,
        backbone_weights: File | None = None,
    ) -> None:
        names = tuple(layer_shares("layers", layers))
        network: dict[str, Any] = {"pooling": pooling, "preprocess": preprocess, "backbone_weights": backbone_weights}
        super().__init__(StyleOptions(backbone=backbone, content_layers=names, style_layers=names, **network))
        self.layers = names
        self._has_plain_shapes = all(map(self.encoder_on(CPU, torch.float32).backbone.divides_sides, names))

    def extra_repr(self) -> str:
        return ", ".join(self.layers)

    def compute(self, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            return list(self.encoder_on(x.device, dtype).backbone.features(x, self.layers).values())

    def _is_one_call(self, x: Tensor, dtype: torch.dtype) -> bool:
        """In a compiled graph, where the fused kernels can run: the compiler makes nothing as quick."""
        has_kernels = x.is_cpu and dtype == torch.float32 and backends.choose(x) == "numba"
        return has_kernels and self._has_plain_shapes and not is_exporting()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        self.check("x", x)
        result_type = autocast_type(x)
        dtype = torch.float32 if x.is_cpu and result_type in EMULATED_ON_CPU else result_type
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if not torch.compiler.is_compiling():
            features = self.compute(x, dtype)
        elif self._is_one_call(x, dtype):
            features = _forward(self.handle, x)
        else:
            _place_weights(self.handle, x.device, dtype)
            features = self.compute(x, dtype)
        return {layer: y.to(result_type) for layer, y in zip(self.layers, features, strict=True)}


@constant_when_compiled
def _place_weights(handle: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Before the compiler traces their use."""
    return bool(compiled.module_of(handle).encoder_on(device, dtype))


@never_compiled
def _features(handle: str, x: Tensor) -> list[Tensor]:
    features = compiled.module_of(handle).compute(x.detach(), torch.float32)
    return [y.movedim(1, 3).clone(memory_format=torch.contiguous_format).movedim(3, 1) for y in features]


@never_compiled
def _gradient(handle: str, x: Tensor, dys: list[Tensor]) -> Tensor:
    """The features are computed again, as a compiled graph cannot hold what the kernels save."""
    with with_autograd():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(compiled.module_of(handle).compute(x, torch.float32), x, dys)[0].contiguous()


def _fake_features(handle: str, x: Tensor) -> list[Tensor]:
    module = compiled.module_of(handle)
    encoder, (count, _, height, width) = module.encoder_on(CPU, torch.float32), x.shape
    strides = {layer: encoder.fields[layer].stride for layer in module.layers}
    return [
        x.new_empty(count, height // stride, width // stride, encoder.channels[layer]).movedim(3, 1)
        for layer, stride in strides.items()
    ]


def _save(ctx: Any, inputs: tuple[str, Tensor], output: list[Tensor]) -> None:
    ctx.handle = inputs[0]
    ctx.save_for_backward(inputs[1])


def _differentiate(ctx: Any, dys: list[Tensor]) -> tuple[None, Tensor]:
    return None, _backward(ctx.handle, *ctx.saved_tensors, dys)


_forward = define_operator("features", "(str handle, Tensor x) -> Tensor[]", _features, _fake_features)
_backward = define_operator(
    "features_backward",
    "(str handle, Tensor x, Tensor[] dys) -> Tensor",
    _gradient,
    lambda _, x, dys: x.new_empty(x.shape),
)
torch.library.register_autograd(_forward, _differentiate, setup_context=_save)
