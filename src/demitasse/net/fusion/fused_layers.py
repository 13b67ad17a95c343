"""What layers are replaced by. Each is written once, on operations, and so serves tensors and buffers alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from demitasse.backends.descriptions import Convolution, Filters
from demitasse.net.fusion.folding import activation_of
from demitasse.net.layers import linear, normalisation, pooling, shaping
from demitasse.net.layers.base import Layer
from demitasse.ops.layers import lrn
from demitasse.ops.nets import copies, softmax, views
from demitasse.ops.nets.concatenate import NO_FILTERS, concatenate
from demitasse.ops.nets.convolution import convolve, has_backward_kernel
from demitasse.ops.nets.inner_product import inner_product
from demitasse.ops.nets.l2_normalize import l2_normalize
from demitasse.ops.nets.pooling import pool


class Traits(NamedTuple):
    """All that fusion may know of a node's shapes. It is done again for a call in which any of these differs."""

    axes: int  # Of the first bottom,
    top_axes: int  # and of the first top.
    channels: int  # Of the first top, if it has four axes.
    has_equal_bottoms: bool
    keeps_channels: bool  # Whether the first top has the first bottom's samples and channels.


class FusedLayer:
    """It stands for `layers`, and goes by the first one's name."""

    saves_only_a_mask = False  # Whether its backward needs none of its values.

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.layer_name, self.layer_type = layers[0].layer_name, layers[0].layer_type

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)


class FusedConvolution(FusedLayer):
    """A second input is a residual. With `twice` it has a second top like the first, with a gradient of its own."""

    def __init__(
        self, layers: Sequence[Layer], convolution: Convolution, filters: Filters, has_residual: bool, twice: bool
    ) -> None:
        super().__init__(layers)
        self.convolution, self.filters, self._twice = convolution, filters, twice
        self.can_write_into_concat = not (has_residual or twice or convolution.pooling or convolution.transposed)
        self.saves_only_a_mask = has_backward_kernel(convolution) and not has_residual

    def forward(self, x: Any, residual: Any = None) -> Any:
        return convolve(x, self.filters, self.convolution, residual, self._twice)


class FusedInnerProduct(FusedLayer):
    def __init__(self, layer: linear.InnerProduct, activation: Layer | None) -> None:
        super().__init__([layer, activation] if activation else [layer])
        weight, bias = layer.weight_and_bias()
        self._activation, slopes = activation_of(activation, len(weight))
        self._filters = Filters(
            weight.detach(), (weight.new_zeros(len(weight)) if bias is None else bias).detach(), slopes
        )

    def forward(self, x: Any) -> Any:
        return inner_product(x, self._filters, self._activation)


class FusedConcat(FusedLayer):
    """Each input goes through its convolution, if it has one, straight into the result."""

    def __init__(self, concat: Layer, parts: Sequence[FusedConvolution | None]) -> None:
        super().__init__([concat, *(layer for part in parts if part for layer in part.layers)])
        self._parts = [(part.filters, part.convolution) if part else (NO_FILTERS, None) for part in parts]

    def forward(self, *inputs: Any) -> Any:
        return concatenate([(x, *part) for x, part in zip(inputs, self._parts, strict=True)])


class Rule(NamedTuple):
    """How a type of layer runs on an operation, and when it can."""

    run: Callable[..., Any]  # From the layer and its bottoms.
    applies: Callable[[Any, Traits], bool] = lambda layer, traits: traits.axes == 4


class SingleLayer(FusedLayer):
    def __init__(self, layer: Layer, rule: Rule) -> None:
        super().__init__([layer])
        self._run = rule.run

    def forward(self, *inputs: Any) -> Any:
        return self._run(self.layers[0], *inputs)


def _crop(layer: shaping.Crop, x: Any, like: Any) -> Any:
    offsets = dict(layer.offsets(x.shape))
    return copies.crop.run(
        (x,), ((offsets.get(2, 0), offsets.get(3, 0)), layer.shapes(tuple(x.shape), tuple(like.shape))[0][2:])
    )


_VIEW = Rule(
    lambda layer, x: views.reshape.run((x,), (layer.shapes(tuple(x.shape))[0],)),
    lambda layer, traits: min(traits.axes, traits.top_axes) > 1,
)

# By exact type: a subclass may compute something else.
RULES: dict[type[Layer], Rule] = {
    pooling.Pooling: Rule(
        lambda layer, x: pool(x, layer.pooling_for(x.shape)),
        lambda layer, traits: layer.p.pool != "STOCHASTIC" and len(layer.top_names) == 1,
    ),
    normalisation.LRN: Rule(lambda layer, x: lrn.operation.run((x,), layer.arguments)),
    normalisation.Softmax: Rule(
        lambda layer, x: softmax.softmax(x, layer.p.axis),
        lambda layer, traits: softmax.has_kernel(traits.axes, layer.p.axis),
    ),
    normalisation.Normalize: Rule(
        lambda layer, x: l2_normalize(x, layer.tensors()[0], layer.p.eps),
        lambda layer, traits: not (layer.p.across_spatial or layer.p.channel_shared),
    ),
    shaping.Slice: Rule(
        lambda layer, x: copies.split.run((x,), (tuple(layer.part_sizes(x.shape[1])),)),
        lambda layer, traits: layer.axis == 1,
    ),
    shaping.ShuffleChannel: Rule(lambda layer, x: copies.shuffle.run((x,), (layer.p.group,))),
    shaping.Crop: Rule(_crop, lambda layer, traits: traits.axes == 4 and traits.keeps_channels),
    shaping.Permute: Rule(
        lambda layer, x: views.move_channels_last.run((x,)),
        lambda layer, traits: traits.axes == 4 and layer.p.order == (0, 2, 3, 1),
    ),
    shaping.Flatten: _VIEW,
    shaping.Reshape: _VIEW,
}
