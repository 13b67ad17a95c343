"""The steps that stand for several layers at inference. Each is called as its layers would be."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, get_num_threads, is_grad_enabled

from demitasse.backends import pool
from demitasse.backends.filters import Filters
from demitasse.backends.layout import Spec
from demitasse.backends.windows import Activation, Window
from demitasse.net.layers import activations, arithmetic, linear, normalisation, pooling
from demitasse.net.layers.base import Layer, as_tuple
from demitasse.net.limits import Shape
from demitasse.ops import inference
from demitasse.ops.convolution import convolve_twice
from demitasse.ops.inference import spec

_KEPT_SHAPES = 64
_CPU, _CHANNELS_LAST = torch.device("cpu"), torch.channels_last


def _affine(layer: Layer) -> tuple[Tensor | float, Tensor | float]:
    """What a layer multiplies each channel by, and then adds."""
    if isinstance(layer, normalisation.BatchNorm):
        mean, variance = layer.statistics()
        return (scale := (variance + layer.p.eps).rsqrt()), -mean * scale
    first, *rest = layer.tensors()
    return (first, rest[0] if rest else 0.0) if isinstance(layer, arithmetic.Scale) else (1.0, first)


def _activation(layer: Layer | None) -> Activation:
    if isinstance(layer, activations.PReLU):
        return Activation(layer.tensors()[0].detach().flatten().clone())
    return (
        Activation()
        if layer is None
        else Activation(0.0, 6.0)
        if isinstance(layer, activations.ReLU6)
        else Activation(layer.p.negative_slope)
    )


class Chain(NamedTuple):
    """Layers that make one convolution, in their order. Without a convolution of their own, it is the identity."""

    convolution: linear.Convolution | None
    affines: tuple[Layer, ...]
    activation: Layer | None

    @torch.no_grad()
    def folded(self) -> inference.Convolution:
        if self.convolution:
            (weight, bias), window, groups = (
                self.convolution.weight_and_bias(),
                self.convolution.window,
                self.convolution.groups,
            )
        else:
            groups, window = len(self.affines[0].tensors()[0]), Window((1, 1), (1, 1), (0, 0))
            weight, bias = torch.ones(groups, 1, 1, 1, dtype=torch.float32, device=_CPU), None
        scale = weight.new_ones(len(weight))
        shift = 0 * scale if bias is None else bias.clone()
        for factor, term in map(_affine, self.affines):
            scale, shift = scale * factor, shift * factor + term
        weight = weight * scale.view(-1, 1, 1, 1) if self.affines else weight.detach()
        return inference.Convolution(weight, shift, window, groups, _activation(self.activation))

    def shape(self, x: Shape) -> Shape:
        return self.convolution.shapes(x)[0] if self.convolution else x


class Step:
    """It plans once for each size of input. Where a gradient is needed, it runs on operations that have one."""

    def __init__(self, named: Layer) -> None:
        self.layer_name, self.layer_type = named.layer_name, named.layer_type
        self._plans: dict[Any, Callable[..., Any]] = {}

    def is_repeatable(self) -> bool:
        return True

    def plan(self, *shapes: Shape) -> Callable[..., Any]:
        """A function of dense, channels-last tensors."""
        raise NotImplementedError

    def recorded(self, *inputs: Tensor) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: Tensor) -> Any:
        if is_grad_enabled() and any(x.requires_grad for x in inputs):
            return self.recorded(*inputs)
        key = get_num_threads(), *[x.shape for x in inputs]
        run = self._plans.get(key)
        if run is None:
            if len(self._plans) >= _KEPT_SHAPES:
                self._plans.clear()
            run = self._plans[key] = self.plan(*map(tuple, key[1:]))
        return run(*[x.contiguous(memory_format=_CHANNELS_LAST) for x in inputs])


def _allocator(y: Spec) -> Callable[[Tensor], Tensor]:
    return pool.allocator(y, None, _CPU)


class Pool(Step):
    def __init__(self, layer: pooling.Pooling) -> None:
        super().__init__(layer)
        self._layer = layer

    def plan(self, *shapes: Shape) -> Callable[[Tensor], Tensor]:
        x, y, how = spec(shapes[0]), spec(self._layer.shapes(*shapes)[0]), self._layer.pool_for(shapes[0])
        run, allocate = (
            inference.planned_pooling(x, y, Window(how.kernel, how.stride, how.pad), how.method == "AVE"),
            _allocator(y),
        )

        def pooled(x: Tensor) -> Tensor:
            run(x, y := allocate(x))
            return y

        return pooled

    def recorded(self, *inputs: Tensor) -> Any:
        return self._layer.forward(*inputs)


class Convolve(Step):
    """A second input is a residual. With `twice`, it gives its result for two consumers."""

    def __init__(
        self, named: Layer, chain: Chain, folded: inference.Convolution, pool: pooling.Pooling | None, twice: bool
    ) -> None:
        super().__init__(named)
        self.chain, self.folded, self._pool, self._twice = chain, folded, pool and Pool(pool), twice
        self.pools = pool and pool.pool

    def plan(self, *shapes: Shape) -> Callable[..., Any]:
        x, y = spec(shapes[0]), spec(self.chain.shape(shapes[0]))
        if shapes[1:] not in ((), (y.shape,)):
            return self.recorded  # A residual that is broadcast.
        run, allocate = self.folded.planned(x, y, 0, len(shapes) == 2), _allocator(y)
        then, twice = self._pool and self._pool.plan(y.shape), self._twice

        def convolved(*inputs: Tensor) -> Any:
            run(inputs[0], inputs[-1], y := allocate(inputs[0]))
            y = then(y) if then else y
            return (y, y) if twice else y

        return convolved

    @functools.cached_property
    def _filters(self) -> tuple[Filters, bool]:
        """For the 3×3 convolution, and whether the pooling is in them."""
        (own,), how = self.folded.filters, self.pools
        if how and how[:4] == ("MAX", (2, 2), (2, 2), (0, 0)):
            return Filters(own.weight, own.bias, own.fused._replace(pooling="max", rounds_up=how.rounds_up)), True
        return own, False

    def recorded(self, *inputs: Tensor) -> Any:
        x, is_pooled = inputs[0], False
        if self.folded.fused and self.folded.groups == 1 and len(inputs) == 1 and min(x.shape[2:]) > 2:
            filters, is_pooled = self._filters
            y, twin = convolve_twice(x, filters)
        else:
            y = twin = self.folded.reference(
                self.chain.convolution.filled_up(x) if self.chain.convolution else x, *inputs[1:]
            )
        if self._pool and not is_pooled:
            y = twin = self._pool.recorded(y)
        return (y, twin) if self._twice else y


class Join(Step):
    """A Concat of channels. Each input goes through its convolution, if it has one, straight into the result."""

    def __init__(self, layer: Layer, parts: Sequence[Convolve | None]) -> None:
        super().__init__(layer)
        self._layer, self._parts = layer, parts

    def plan(self, *shapes: Shape) -> Callable[..., Tensor]:
        tops = [part.chain.shape(shape) if part else shape for part, shape in zip(self._parts, shapes, strict=True)]
        y, runs, first = spec(self._layer.shapes(*tops)[0]), [], 0
        for part, shape, top in zip(self._parts, shapes, tops, strict=True):
            runs.append(part.folded.planned(spec(shape), y, first, False) if part else functools.partial(_copy, first))
            first += top[1]
        allocate = _allocator(y)

        def joined(*inputs: Tensor) -> Tensor:
            y = allocate(inputs[0])
            for run, x in zip(runs, inputs, strict=True):
                run(x, x, y)
            return y

        return joined

    def recorded(self, *inputs: Tensor) -> Tensor:
        return torch.cat([as_tuple(part(x))[0] if part else x for part, x in zip(self._parts, inputs, strict=True)], 1)


def _copy(first: int, x: Tensor, _: Tensor, y: Tensor) -> None:
    y.narrow(1, first, x.shape[1]).copy_(x)
