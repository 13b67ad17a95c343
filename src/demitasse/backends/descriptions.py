"""What a convolution, a pooling and a rescale are, for the layers, the references and the kernels alike."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Window(NamedTuple):
    """It slides over the last axes, and has a number of each kind for each."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...] = (1, 1)

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple([d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)])


POINT = Window((1, 1), (1, 1), (0, 0))


class Activation(NamedTuple):
    """`max(v, 0) + slope * min(v, 0)`; with a slope of 0, at most `cap`."""

    slope: float | None = 1.0  # None, if a tensor holds one for each channel.
    cap: float = math.inf


IDENTITY, RELU = Activation(), Activation(0.0)


class Pooling(NamedTuple):
    """Caffe's, over the last two of four axes."""

    method: str  # "MAX", "AVE" or "STOCHASTIC"
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...] = (0, 0)
    rounds_up: bool = True

    @property
    def window(self) -> Window:
        return Window(self.kernel, self.stride, self.pad)

    @property
    def halves(self) -> bool:
        """Whether it is of 2×2 windows side by side, which a convolution can pool as it writes them."""
        is_simple = self.method == "MAX" or (self.method == "AVE" and not self.rounds_up)
        return is_simple and (self.kernel, self.stride, self.pad) == ((2, 2), (2, 2), (0, 0))

    def sides(self, sides: Sequence[int]) -> tuple[int, ...]:
        """The result's height and width, for the input's."""

        def side(size: int, kernel: int, stride: int, pad: int) -> int:
            windows = (size + 2 * pad - kernel + (stride - 1) * self.rounds_up) // stride + 1
            # Without any padding, Caffe keeps a last window that starts past the input.
            return min(windows, (size + pad + stride - 1) // stride) if any(self.pad) else windows

        return tuple(map(side, sides, self.kernel, self.stride, self.pad))


def _convolved(side: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
    return int((side + 2 * pad - dilation * (kernel - 1) - 1) / stride) + 1  # Rounded towards zero, as in Caffe.


def _spread(side: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
    return stride * (side - 1) + dilation * (kernel - 1) + 1 - 2 * pad


@functools.lru_cache(1024)  # Planning a net asks several times for each layer, and many layers are alike.
def _result_sides(sides: tuple[int, ...], window: Window, transposed: bool) -> tuple[int, ...]:
    return tuple(map(_spread if transposed else _convolved, sides, *window))


class Convolution(NamedTuple):
    """`pooling(activation(convolution(x, weight) + bias + residual))`, apart from its tensors."""

    window: Window
    groups: int = 1
    transposed: bool = False
    activation: Activation = IDENTITY
    pooling: Pooling | None = None
    in_int16: bool = False  # Whether the CPU's kernels are to round the factors of their products to 16 bits.

    @property
    def suits_winograd(self) -> bool:
        """Whether it is 3×3 without gaps, with nothing after it that Winograd's kernel cannot do."""
        kernel, stride, pad, dilation = self.window
        if self.transposed or kernel != (3, 3) or stride + dilation != (1, 1, 1, 1):
            return False
        if not 0 <= min(pad) <= max(pad) <= 2:
            return False
        return self.activation in (IDENTITY, RELU) and (self.pooling is None or self.pooling.halves)

    def unpooled_sides(self, sides: Sequence[int]) -> tuple[int, ...]:
        return _result_sides(tuple(sides), self.window, self.transposed)

    def sides(self, sides: Sequence[int]) -> tuple[int, ...]:
        """The result's last sides, for the input's."""
        unpooled = self.unpooled_sides(sides)
        return self.pooling.sides(unpooled) if self.pooling else unpooled


class Filters(NamedTuple):
    """A convolution's or an inner product's tensors, in PyTorch's shapes; or in a plan, their buffers."""

    weight: Any
    bias: Any
    slopes: Any = None  # The activation's, if it has one for each channel.


class Rescale(NamedTuple):
    """`(v - origin) / spread * gain + bias` on each plane of `(N, C, ...)`, where `v` is `x` or its logarithm.

    The spread is 1 (`"none"`); `sqrt(variance + variance_eps) + eps`, or 1 if that is 0 (`"stdev"`); or the distance
    between the extremes, with the lower as the origin (`"range"`).
    """

    log: bool = False
    center: bool = False  # Whether the origin is the mean.
    spread: str = "none"
    eps: float = 0.0
    groups: int = 0  # Of a sample's channels, which pool their statistics. With 0, each plane has its own.
    origin: tuple[float, ...] = (0.0,)  # These three hold one number, or one for each channel.
    gain: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] = (0.0,)
    gaps: bool = False  # Whether NaN marks a value that is missing, and so has no part in statistics or gradients.
    ignored: tuple[int, ...] = ()  # Channels that pass through.
    variance_eps: float = 0.0

    @property
    def measures(self) -> bool:
        return self.center or self.spread != "none"


class Affine(NamedTuple):
    """In a plan, the buffers of a norm's weight and bias, which stand for a rescale's gain and bias."""

    weight: Any
    bias: Any
    dweight: Any = None  # Their gradients, in a backward.
    dbias: Any = None
