"""The objective as the reference states it, in float64, with none of the package's code."""

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F
from scipy.ndimage import uniform_filter

from tests.pictures import tensor

OF_0_2 = {
    "method": "gram",
    "padding": "zero",
    "detail_weight": 0,
    "palette_weight": 0,
    "style_layers": "relu1_1,relu2_1,relu3_1,relu4_1,relu5_1",
}
_CONVOLUTIONS = {0: "1_1", 2: "1_2", 5: "2_1", 7: "2_2", 10: "3_1", 12: "3_2", 14: "3_3", 17: "4_1", 19: "4_2"}
_CONVOLUTIONS |= {21: "4_3", 24: "5_1"}
_STYLE = "relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu5_1"


def padded(x, border, mode="symmetric"):
    return torch.from_numpy(np.pad(x.numpy(), [(0, 0), (0, 0), (border, border), (border, border)], mode))


def features(vgg, x, border=0):
    """Of an image with so wide a border, which they are then cut back from."""
    mean, stdev = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype=x.dtype).view(2, 3, 1, 1)
    x, found = (x - mean) / stdev, {}
    for n, name in _CONVOLUTIONS.items():
        if n in (5, 10, 17, 24):
            x, border = F.max_pool2d(x, 2), border // 2
        x = F.conv2d(x, vgg[f"features.{n}.weight"].to(x), vgg[f"features.{n}.bias"].to(x), padding=1).relu()
        found[f"relu{name}"] = x[:, :, border : x.shape[2] - border, border : x.shape[3] - border]
    return found


def _gram(x):
    return x[0].flatten(1) @ x[0].flatten(1).T / x[0, 0].numel()


def _relative(value, target):
    return ((value - target).square().sum() / target.square().sum()).item()


def _wasserstein(own, target):
    ridge = 1e-4 * target.trace() / len(target) * torch.eye(len(target))
    a, b = (own + ridge).numpy(), (target + ridge).numpy()
    return 3 * np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real) / target.trace().item()


def _total_variation(x, pixels):
    return (x.diff(dim=3)[:, :, :-1].square() + x.diff(dim=2)[..., :-1].square()).sum().item() / (3 * pixels)


def loss_of_0_2(vgg, image, photograph, painting, content_weight=1, style_weight=20, tv_weight=1):
    own, content, style = (features(vgg, tensor(picture).double()) for picture in (image, photograph, painting))
    loss = content_weight * _relative(own["relu4_2"], content["relu4_2"])
    loss += style_weight * np.mean([_relative(_gram(own[layer]), _gram(style[layer])) for layer in _STYLE])
    return loss + tv_weight * _total_variation(tensor(image).double(), image.width * image.height)


def _detail(x, photograph, cell, radius):
    """Both have a border of 16 px."""

    def band(picture):
        grey = torch.einsum("nchw,c->nhw", picture, torch.tensor([0.299, 0.587, 0.114]).double())
        means = F.avg_pool2d(grey, cell, ceil_mode=True)[0].numpy()
        inside = slice(16 // cell, -16 // cell)
        return (means - uniform_filter(means, 2 * radius + 1, mode="nearest"))[inside, inside]

    a, b, side, noise = band(x), band(photograph), 2 * (8 // cell) + 1, 0.004**2
    nearby = uniform_filter(uniform_filter(b**2, side, mode="nearest"), side, mode="nearest")
    counts = nearby / (nearby + nearby.mean() / 2 + noise)
    ab, aa, bb = (np.mean(counts * product) + noise for product in (a * b, a * a, b * b))
    return (1 - noise / bb) * (1 - ab / np.sqrt(aa * bb))


def _anchor(x, photograph):
    cells = F.avg_pool2d(x - photograph, 4, ceil_mode=True)
    return ((16 * cells.square().sum() + 0.1 * (x - photograph).square().sum()) / x[0, 0].numel()).item()


def default_loss(
    vgg, image, photograph, painting, content_weight=1, style_weight=20, tv_weight=1, detail_weight=1.4, start=None
):
    """But for the palette term. With a `start`, that of the finest sizes."""
    bare = [tensor(picture).double() for picture in (image, photograph, painting)]
    x, photo, _ = framed = [padded(picture, 16) for picture in bare]
    own, content, style = (features(vgg, picture, 16) for picture in framed)
    if start is None:
        loss = content_weight * _relative(own["relu4_2"], content["relu4_2"])
    else:
        loss = 100 * F.avg_pool2d(bare[0] - start, 4, ceil_mode=True).square().mean().item()
    distances = [_wasserstein] * 3 + [_relative] * 2 * (start is None)
    for layer, share, distance in zip(_STYLE, (3, 3, 3, 2, 1), distances, strict=False):
        loss += style_weight * share / 12 * distance(_gram(own[layer]), _gram(style[layer]))
    detail_weight *= 1 if start is None else 0.3
    loss += detail_weight * (0.4 * _detail(x, photo, 2, 1) + 0.6 * _detail(x, photo, 4, 4))
    loss += 30 * content_weight * max(1 - style_weight / 20, 0) ** 2 * _anchor(bare[0], bare[1])
    return loss + tv_weight * _total_variation(x[:, :, 16:-15, 16:-15], image.width * image.height)
