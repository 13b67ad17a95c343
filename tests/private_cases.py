"""How the table of cases calls the private operations: each as a function of `x`, with its other tensors seeded."""

import numpy as np
import torch

from demitasse.backends.descriptions import IDENTITY, RELU, Activation, Convolution, Filters, Pooling, Window
from demitasse.backends.plan import freeze
from demitasse.ops.layers.norms import group_norm, instance_norm
from demitasse.ops.layers.norms import moments as running_moments
from demitasse.ops.nets import concatenate as concatenation
from demitasse.ops.nets import convolution as convolutions
from demitasse.ops.nets import copies, views
from demitasse.ops.nets import detection as detections
from demitasse.ops.nets import inner_product as products
from demitasse.ops.nets import l2_normalize as norms
from demitasse.ops.nets import outliers as outlier_search
from demitasse.ops.nets.pooling import pool
from demitasse.ops.nets.roi_pooling import pooled_regions
from demitasse.ops.nets.softmax import softmax as softmax_along
from demitasse.ops.style import boxes as box_cutting
from demitasse.ops.style import squared_distance as distances

ACTIVATIONS = {
    None: IDENTITY,
    "relu": RELU,
    "relu6": Activation(0.0, 6.0),
    "leaky": Activation(0.1),
    "prelu": Activation(None),
}


def _random(x, *shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(x.dtype)


def norm_weights(x):
    """Every float type holds them exactly."""
    steps = torch.arange(x.shape[1], device=x.device)
    return (steps * 5 % 13 - 3).to(x.dtype) / 8, (steps % 7).to(x.dtype) / 4


def norm(x, groups=0, affine=True):
    """Group norm, or with no groups instance norm."""
    weight, bias = norm_weights(x) if affine else (None, None)
    if groups:
        return group_norm(x, groups, weight, bias, 1e-5)
    return instance_norm(x, x.ndim - 2, x.shape[1], None, None, weight, bias, True, 0.0, 1e-5)


def moments(x):
    return running_moments.run((x,))


def _pair(value):
    return value if isinstance(value, tuple) else (value, value)


def _filters(x, shape, outputs, activation):
    weight = _random(x, *shape) * (8 * outputs / np.prod(shape)) ** 0.5
    slopes = freeze(_random(x, outputs, seed=2)) if activation == "prelu" else None
    return Filters(freeze(weight), freeze(_random(x, outputs, seed=1)), slopes)


def _convolution(
    x, outputs, kernel=3, stride=1, pad=1, dilation=1, groups=1, transposed=False, activation=None, pool=None
):
    window = Window(*map(_pair, (kernel, stride, pad, dilation)))
    sides = (x.shape[1], outputs // groups) if transposed else (outputs, x.shape[1] // groups)
    pooling = pool and Pooling(pool, (2, 2), (2, 2), rounds_up=pool == "MAX")
    description = Convolution(window, groups, transposed, ACTIVATIONS[activation], pooling)
    return _filters(x, (*sides, *window.kernel), outputs, activation), description


def convolution(x, residual=False, **settings):
    return convolutions.convolve(x, *_convolution(x, **settings), x if residual else None)


def concatenate(x, outputs=()):
    parts = [(x, *_convolution(x, count, kernel, pad=kernel // 2, activation="relu")) for count, kernel in outputs]
    plain = x, concatenation.NO_FILTERS, None
    return concatenation.concatenate([plain, *parts, plain])


def pooling(x, method, kernel, stride, pad=0, rounds_up=True):
    return pool(x, Pooling(method, *map(_pair, (kernel, stride, pad)), rounds_up))


def inner_product(x, outputs, activation=None):
    filters = _filters(x, (outputs, int(np.prod(x.shape[1:]))), outputs, activation)
    return products.inner_product(x, filters, ACTIVATIONS[activation])


def softmax(x, axis):
    return softmax_along(x, axis)


def l2_normalize(x):
    return norms.l2_normalize(x, _random(x, x.shape[1]), 1e-10)


def split(x, sizes):
    return copies.split.run((x,), (sizes,))


def shuffle(x, groups):
    return copies.shuffle.run((x,), (groups,))


def crop(x, corner, sides):
    return copies.crop.run((x,), (corner, sides))


def reshape(x, to):
    return views.reshape.run((x,), (to,))


def move_channels_last(x):
    return views.move_channels_last.run((x,))


def roi_pooling(x, regions, bins):
    corners = np.random.default_rng(0).integers(-8, 25, (regions, 4))
    return pooled_regions(x, np.arange(regions) % x.shape[0], corners, bins)


def detection(x, code, most, kept):
    """`x` holds the scores, as `(images, priors, classes)`."""
    images, priors, classes = x.shape
    corners = _random(x, priors, 2).sigmoid()
    boxes = torch.stack([torch.cat([corners, corners + 0.3], 1), x.new_full((priors, 4), 0.1)])
    rules = detections.Rules(classes, True, 0, code, True, False, 0.3, most, 0.45, 1.0, kept)
    return detections.operation.run((_random(x, images, priors, 4, seed=1), x, boxes), (rules,))


def outliers(x, values):
    """Each of the first samples gets one of the values, in the place of every 97th of its own."""
    x = x.clone()
    for sample, value in enumerate(values):
        x[sample, ..., ::97] = float(value)
    return outlier_search.operation.run((x,), (256.0,))


def squared_distance(x):
    return distances.squared_distance(x, _random(x, *x.shape))


def boxes(x, edges):
    wanted = [
        (
            (slice(None), slice(None), slice(top, bottom), slice(left, right)),
            _random(x, 1, 1, bottom - top, right - left) if n % 2 else None,
        )
        for n, (top, bottom, left, right) in enumerate(edges)
    ]
    return box_cutting.boxes(x, *wanted)
