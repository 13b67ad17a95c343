"""Each layer as a careful PyTorch user would write it. A function gives its ways of writing it; the fastest counts."""

import math

import torch
import torch.nn.functional as F


def lrn(shape, size=5, alpha=1.0, beta=0.75, k=1.0, region="across_channels"):
    def window(v, axis):
        padded = F.pad(v, [0, 0] * (v.ndim - 1 - axis) + [size // 2, size // 2])
        return sum(padded.narrow(axis, j, v.shape[axis]) for j in range(size))

    if region == "within_channel":
        return [
            lambda x: x * (k + alpha / size**2 * window(window(x * x, 2), 3)) ** -beta,
            lambda x: x * (k + alpha * F.avg_pool2d(x * x, size, 1, size // 2)) ** -beta,
        ]

    def shifted(x):
        t = k + alpha / size * window(x * x, 1)
        return x * (t.rsqrt() * t.rsqrt().sqrt() if beta == 0.75 else t**-beta)

    return [shifted, lambda x: F.local_response_norm(x, size, alpha, beta, k)]


def mvn(shape, normalize_variance=True, across_channels=False):
    axes = tuple(range(1 if across_channels else 2, len(shape)))
    if not normalize_variance:
        return [lambda x: x - x.mean(axes, keepdim=True)]

    def plain(x):
        centered = x - x.mean(axes, keepdim=True)
        return centered * (1 / ((centered * centered).mean(axes, keepdim=True).sqrt() + 1e-9))

    return [
        plain,
        lambda x: F.layer_norm(x, shape[axes[0] :], eps=1e-18),
        lambda x: F.group_norm(x, 1 if across_channels else shape[1], eps=1e-18),
    ]


def norm(shape, groups=0):
    return [torch.nn.GroupNorm(groups, shape[1]) if groups else torch.nn.InstanceNorm2d(shape[1], affine=True)]


def gram_scale(shape, alpha=1.0, normalize=None):
    return alpha / {None: 1, "positions": math.prod(shape[2:]), "all": math.prod(shape[1:])}[normalize]


def gram(shape, **arguments):
    scale = gram_scale(shape, **arguments)

    def product(rows):
        return rows @ rows.mT if scale == 1 else rows @ rows.mT * scale

    ways = [lambda x: product(x.flatten(2))]
    return [*ways, lambda x: product(x.squeeze(0).flatten(1))[None]] if shape[0] == 1 else ways


def tv_loss(shape, beta=2.0, reduction="sum", isotropic=True):
    def total(terms):
        return terms.sum((1, 2, 3)) if reduction == "none" else terms.sum()

    def loss(x):
        if isotropic:
            corner = x[..., :-1, :-1]
            squares = (corner - x[..., :-1, 1:]).square() + (corner - x[..., 1:, :-1]).square()
            result = total(squares if beta == 2 else squares ** (beta / 2))
        else:
            assert beta == 1
            result = total(x.diff(dim=-1).abs()) + total(x.diff(dim=-2).abs())
        return result / math.prod(shape) if reduction == "mean" else result

    return [loss]


def data_normalize(shape, steps, input_mean=None, input_stdev=None, ignore_channels=()):
    if input_mean:
        mean, stdev = torch.tensor(input_mean), torch.tensor(input_stdev)
        shift, gain, variance = mean.view(-1, 1, 1), 1 / stdev.view(-1, 1, 1), stdev * stdev
        return [lambda x: (x - shift) * gain, lambda x: F.batch_norm(x, mean, variance, eps=1e-30)]
    if steps[-2:] == ["center", "stdev"]:
        passes = torch.tensor([c in ignore_channels for c in range(shape[1])]).view(-1, *[1] * (len(shape) - 2))

        def around(normalize):
            def run(x):
                y = normalize(x.log() if steps[0] == "log" else x)
                return torch.where(passes, x, y) if ignore_channels else y

            return run

        return [around(way) for way in mvn(shape)]

    def to_range(x):
        low = x.amin((2, 3), keepdim=True)
        return (x - low) / (x.amax((2, 3), keepdim=True) - low)

    (step,) = steps
    return [
        {
            "range": to_range,
            "additive": lambda x: x.cumsum(2),
            "returns": lambda x: F.pad(x[..., 1:] / x[..., :-1] - 1, [1, 0]),
        }[step]
    ]
