"""The table of cases: what every back end is tested on, and what the benchmark times."""

import math
from dataclasses import dataclass, field

import torch

import demitasse as dt
from tests import private_cases

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
LAYOUTS = ("contiguous", "channels_last", "strided")


@dataclass(frozen=True)
class Case:
    layer: str
    shape: tuple
    arguments: dict = field(default_factory=dict)

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def settings(self):
        return " ".join(f"{name}={value}" for name, value in self.arguments.items()).replace("'", "").replace(", ", ",")

    def __str__(self):
        return f"{self.layer} {'x'.join(map(str, self.shape))} {self.settings}".strip()

    def __call__(self, x):
        return (getattr(private_cases, self.layer, None) or getattr(dt, self.layer))(x, **self.arguments)

    def input(self, dtype=torch.float32, layout="contiguous", device="cpu"):
        generator = torch.Generator().manual_seed(0)
        if self.layer == "data_normalize":  # Positive, for logarithms and returns.
            x = torch.rand(self.shape, generator=generator) + 0.5
        else:
            x = torch.randn(self.shape, generator=generator) + 0.25
        if self.arguments.get("ignore_nan"):  # Single gaps, a long one, and one at the start.
            x[torch.rand(self.shape, generator=generator) < 0.2] = math.nan
            x.view(-1)[self.size // 2 : self.size * 3 // 4] = x.view(-1)[:2] = math.nan
        return arrange(x.to(device, dtype), layout)


def arrange(x, layout):
    """The same values in another layout."""
    if layout == "strided":
        return torch.stack([x, torch.full_like(x, math.nan)], -1)[..., 0]
    if layout == "channels_last" and x.ndim > 2:
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x


def case(layer, *shape, **arguments):
    return Case(layer, shape, arguments)


WITHIN = {"region": "within_channel"}
ALEXNET = {"alpha": 1e-4}
IMAGENET = {"input_mean": (0.485, 0.456, 0.406), "input_stdev": (0.229, 0.224, 0.225)}

# Tested in every type and layout. Shapes fall on both sides of the kernels' vector, block and thread thresholds.
TESTED = [
    case("lrn", 2, 7, 5, 9),
    case("lrn", 2, 37, 21, 23, size=4, alpha=0.3, beta=0.6, k=2.0),
    case("lrn", 2, 5, 67, 69, size=3),
    case("lrn", 3, 3, 11, size=9, beta=-0.4),
    case("lrn", 70, 6, size=2, beta=0.5),
    case("lrn", 1, 4, 2, 3, 5, size=1, alpha=0.0),
    case("lrn", 2, 3, 9, 11, size=3, **WITHIN),
    case("lrn", 1, 19, 35, 61, size=4, beta=0.6, **WITHIN),
    case("lrn", 2, 2, 1, 5, size=7, **WITHIN),
    case("mvn", 2, 3, 5, 7),
    case("mvn", 1, 3, 91, 211),
    case("mvn", 3, 37, 17, 19, eps=0.5),
    case("mvn", 5, 130, 3, 3),
    case("mvn", 1, 5, 101, 103, across_channels=True),
    case("mvn", 9, 40, across_channels=True),
    case("mvn", 4, 6, 3),
    case("mvn", 2, 9, 2, 3, 5, normalize_variance=False),
    case("norm", 2, 3, 5, 7),
    case("norm", 1, 5, 131, 141),
    case("norm", 3, 37, 17, 19, affine=False),
    case("norm", 2, 6, 2, 3, 5, groups=2),
    case("norm", 2, 40, 23, 29, groups=4),
    case("norm", 1, 6, 101, 103, groups=2),
    case("norm", 3, 66, 9, groups=11, affine=False),
    case("norm", 7, 12, groups=3),
    case("gram", 2, 3, 4, 5),
    case("gram", 1, 3, 131, 141, normalize="positions"),
    case("gram", 2, 21, 35, 37, alpha=0.5, beta=3.0, gradient="unscaled"),
    case("gram", 1, 131, 19, 23, normalize="all", gradient="inverse"),
    case("gram", 1, 270, 3, 3),
    case("gram", 5, 3, 7, 2, axis=1),
    case("gram", 2, 3, 18, 7, axis=-1),
    case("gram", 6, 1, axis=1),
    case("tv_loss", 2, 3, 9, 11),
    case("tv_loss", 1, 3, 67, 301, reduction="mean"),
    case("tv_loss", 3, 19, 15, 33, beta=2.5, reduction="none"),
    case("tv_loss", 2, 3, 21, 40, beta=1.0),
    case("tv_loss", 5, 2, 3, 2, beta=1.0, isotropic=False, reduction="none"),
    case("tv_loss", 2, 2, 3, 7, 9, beta=1.5, isotropic=False),
    case("tv_loss", 3, 1, 50, isotropic=False),
    case("tv_loss", 9, 13, reduction="none"),
    case("tv_loss", 2, 3, 7, 1),
    case("data_normalize", 2, 3, 9, 11, steps=["center", "stdev"]),
    case("data_normalize", 2, 3, 75, 81, steps=["center", "stdev"], **IMAGENET),
    case("data_normalize", 50, 3, steps=["Center", "STDEV"], **IMAGENET),
    case("data_normalize", 2, 5, 13, steps=["stdev"], ignore_channels=[1, 4]),
    case("data_normalize", 2, 19, 7, 9, steps=["range"], output_range=(-1, 3), ignore_channels=[0]),
    case("data_normalize", 1, 2, 25013, steps=["range"]),
    case("data_normalize", 2, 4, 33, steps=["log", "range"], input_range=(-1, 1), ignore_channels=[-1]),
    case("data_normalize", 3, 3, 5, 15, steps=["additive"], ignore_channels=[1]),
    case("data_normalize", 2, 21, 37, steps=["additive"]),
    case("data_normalize", 1, 3, 33001, steps=["stdev", "additive"]),
    case("data_normalize", 2, 6, 2100, steps=["returns"], ignore_channels=[2]),
    case("data_normalize", 101, steps=["returns", "additive", "center"]),
    case("data_normalize", 2, 3, 4, steps=[]),
    case("data_normalize", 9, 2, 5, steps=["additive"], ignore_channels=[0]),
    case("data_normalize", 301, 5, steps=["returns", "stdev"], channel_axis=-1),
    case("data_normalize", 3, 5, 77, steps=["log", "center", "stdev"], ignore_nan=True),
    case("data_normalize", 1, 2, 20011, steps=["center", "stdev"], ignore_nan=True),
    case("data_normalize", 2, 9, 61, steps=["range"], ignore_nan=True, ignore_channels=[3]),
    case("data_normalize", 2, 3, 301, steps=["returns"], ignore_nan=True),
    case("data_normalize", 1, 3, 9001, steps=["additive"], ignore_nan=True),
]

# The private operations, in float32. `private_cases.py` says how each is called.
PRIVATE = [
    case("convolution", 2, 5, 9, 11, outputs=7),
    case("convolution", 1, 70, 19, 23, outputs=67, activation="relu"),
    case("convolution", 2, 3, 13, 9, outputs=20, pad=(0, 2), activation="relu", pool="MAX"),
    case("convolution", 1, 9, 11, 14, outputs=17, activation="relu", pool="AVE"),
    case("convolution", 1, 64, 25, 27, outputs=96, groups=2, activation="relu", pool="MAX"),
    case("convolution", 3, 21, 7, 9, outputs=21, residual=True, activation="relu"),
    case("convolution", 2, 3, 23, 31, outputs=37, kernel=(7, 5), stride=2, pad=(3, 1), activation="prelu"),
    case("convolution", 1, 130, 9, 7, outputs=5, kernel=1, pad=0, activation="leaky", pool="MAX"),
    case("convolution", 1, 8, 15, 13, outputs=18, dilation=(2, 3), pad=2, activation="relu6"),
    case("convolution", 2, 24, 9, 8, outputs=48, groups=12, stride=(1, 2)),
    case("convolution", 2, 21, 17, 19, outputs=21, groups=21, activation="relu6"),
    case("convolution", 1, 32, 30, 41, outputs=32, groups=32, kernel=5, stride=2, pad=2, activation="prelu"),
    case("convolution", 2, 9, 5, 7, outputs=9, groups=9, kernel=1, pad=0, residual=True),
    case("convolution", 2, 5, 7, 9, outputs=6, kernel=4, stride=2, transposed=True, activation="prelu"),
    case("convolution", 1, 21, 6, 5, outputs=21, groups=21, kernel=(5, 8), stride=3, transposed=True, pool="MAX"),
    case("concatenate", 2, 37, 13, 17, outputs=((5, 1), (40, 3))),
    case("concatenate", 2, 3, 5, 7),
    case("concatenate", 3, 11, 4),
    case("pooling", 2, 19, 9, 11, method="MAX", kernel=3, stride=2),
    case("pooling", 1, 3, 40, 51, method="AVE", kernel=3, stride=2, pad=2),
    case("pooling", 2, 64, 7, 7, method="AVE", kernel=(7, 2), stride=2, rounds_up=False),
    case("inner_product", 1, 41, 5, 11, outputs=37, activation="relu"),
    case("inner_product", 50, 1100, outputs=9, activation="prelu"),
    case("inner_product", 4, 7, 3, outputs=2, activation="leaky"),
    case("softmax", 2, 21, 9, 7, axis=1),
    case("softmax", 2, 1500, 2, axis=-1),
    case("softmax", 3, 2500, axis=1),
    case("l2_normalize", 2, 37, 9, 7),
    case("l2_normalize", 5, 3),
    case("split", 2, 21, 5, 7, sizes=(1, 17, 3)),
    case("shuffle", 2, 24, 5, 7, groups=3),
    case("crop", 2, 3, 9, 11, corner=(2, 1), sides=(5, 10)),
    case("crop", 1, 19, 9, 11, corner=(0, 3), sides=(9, 2)),
    case("reshape", 2, 70, 9, 8, to=(2, 1680, 3)),
    case("move_channels_last", 2, 12, 5, 7),
    case("roi_pooling", 2, 21, 13, 17, regions=50, bins=(3, 7)),
    case("detection", 2, 300, 3, code="CENTER_SIZE", most=100, kept=20),
    case("detection", 1, 77, 2, code="CORNER", most=1000, kept=-1),
    case("outliers", 7, 3, 40, 211, values=("nan", "-inf", -3e38, -9999, 40)),
    case("outliers", 3, 5, values=(1e4,)),
    case("moments", 3, 37, 17, 19),
    case("moments", 1, 3, 131, 141),
    case("squared_distance", 2, 19, 23, 29),
    case("squared_distance", 1, 3, 3),
    case("boxes", 1, 5, 9, 11, edges=((1, 8, 0, 7),)),
    case("boxes", 1, 19, 9, 11, edges=((0, 9, 2, 11), (3, 5, 0, 4), (4, 4, 1, 3))),
]

# Timed in float32, contiguous and channels-last.
TIMED = [
    case("lrn", 1, 10, 10, 10),
    case("lrn", 1, 96, 55, 55, **ALEXNET),
    case("lrn", 1, 256, 27, 27, **ALEXNET),
    case("lrn", 32, 96, 55, 55, **ALEXNET),
    case("lrn", 32, 256, 27, 27, **ALEXNET),
    case("lrn", 3, 37, 23, 29, size=9, beta=0.6, k=2.0),
    case("lrn", 16, 32, 32, 32, size=3, **WITHIN),
    case("lrn", 10, 60, 200, 250),
    case("mvn", 1, 10, 10, 10),
    case("mvn", 1, 16, 56, 56),
    case("mvn", 1, 96, 55, 55),
    case("mvn", 16, 512, 7, 7),
    case("mvn", 3, 37, 101, 103, across_channels=True),
    case("mvn", 8, 3, 224, 224, normalize_variance=False),
    case("mvn", 4, 64, 128, 128),
    case("mvn", 32, 96, 55, 55),
    case("mvn", 10, 60, 200, 250),
    case("gram", 1, 10, 10, 10),
    case("gram", 1, 64, 32, 32),
    case("gram", 1, 512, 24, 32, normalize="positions"),
    case("gram", 1, 256, 96, 128, normalize="positions"),
    case("gram", 16, 32, 28, 28),
    case("gram", 2, 97, 37, 41, alpha=0.5, normalize="all"),
    case("gram", 1, 3, 384, 512),
    case("gram", 1, 64, 600, 780, normalize="positions"),
    case("tv_loss", 1, 10, 10, 10),
    case("tv_loss", 1, 3, 128, 131),
    case("tv_loss", 1, 3, 384, 512, reduction="mean"),
    case("tv_loss", 64, 3, 32, 32, beta=1.0, isotropic=False, reduction="none"),
    case("tv_loss", 2, 5, 301, 303, beta=2.5),
    case("tv_loss", 10, 3, 1000, 1000),
    case("data_normalize", 1, 10, 10, 10, steps=["center", "stdev"]),
    case("data_normalize", 1, 3, 224, 224, steps=["center", "stdev"], **IMAGENET),
    case("data_normalize", 8, 3, 201, 203, steps=["range"]),
    case("data_normalize", 4, 11, 5001, steps=["log", "center", "stdev"], ignore_channels=[1]),
    case("data_normalize", 32, 8, 4096, steps=["additive"]),
    case("data_normalize", 7, 5, 2503, steps=["returns"]),
    case("data_normalize", 64, 3, 224, 224, steps=["center", "stdev"], **IMAGENET),
    case("data_normalize", 10, 3, 1000, 1000, steps=["center", "stdev"]),
]
