"""The measures of a picture's look, which `docs/style-looks.md` defines."""

import functools

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.color import rgb2lab


def _pixels(path, side, like=None):
    image = Image.open(path).convert("RGB")
    size = [round(length * side / max(image.size)) for length in image.size] if like is None else like.shape[1::-1]
    return np.array(image.resize(size, Image.Resampling.LANCZOS)) / 255


@functools.cache
def _resnet():
    return safetensors.torch.load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def _resnet_features(pixels):
    """ResNet-18's `layer1` and `layer2`, each as channels by positions."""
    tensors = _resnet()

    def normalised(x, convolution, norm, stride=1):
        weight = tensors[f"{convolution}.weight"]
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[2] // 2)
        return F.batch_norm(x, *(tensors[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")))

    def block(x, name, stride=1):
        y = normalised(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        skip = x if stride == 1 else normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (normalised(y, f"{name}.conv2", f"{name}.bn2") + skip).relu()

    x = torch.from_numpy((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(2, 0, 1)[None].float()
    x = F.max_pool2d(normalised(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    first = block(block(x, "layer1.0"), "layer1.1")
    second = block(block(first, "layer2.0", 2), "layer2.1")
    return [features[0].flatten(1).double() for features in (first, second)]


def _frechet(a, b):
    shared = torch.linalg.eigvals(a.cov() @ b.cov()).real.clamp(min=0).sqrt().sum()
    return ((a.mean(1) - b.mean(1)).square().sum() + a.cov().trace() + b.cov().trace() - 2 * shared).item()


def style_left(picture, photograph, painting):
    """The Fréchet distance of the picture's features from the painting's, as a share of the photograph's."""
    layers = zip(*map(_resnet_features, (picture, photograph, painting)), strict=True)
    return float(np.mean([_frechet(own, goal) / _frechet(start, goal) for own, start, goal in layers]))


def likeness(picture, photograph):
    """The correlation of their luminance, in the band between blurs of 1.5 and 6 px."""
    greys = (pixels @ (0.299, 0.587, 0.114) for pixels in (picture, photograph))
    return float(np.corrcoef([(gaussian_filter(grey, 1.5) - gaussian_filter(grey, 6)).ravel() for grey in greys])[0, 1])


def stray_colour(picture, painting):
    """The root mean square of the distance in CIELAB from a pixel to the painting's nearest colour."""
    colours = np.unique(rgb2lab(painting).reshape(-1, 3), axis=0)
    return float(np.sqrt(np.mean(KDTree(colours).query(rgb2lab(picture).reshape(-1, 3))[0] ** 2)))


def measure(picture, photograph, painting, side=None):
    """From three paths, by default at the picture's size."""
    side = side or max(Image.open(picture).size)
    own = _pixels(picture, side)
    photo = _pixels(photograph, side, own)
    return {
        "style left": style_left(own, photo, _pixels(painting, side)),
        "likeness": likeness(own, photo),
        "stray colour": stray_colour(own, _pixels(painting, 256)),
    }


def joins(texture):
    """The mean change across each join of a tiled texture, over that between its other neighbouring rows or columns."""
    pixels = np.array(Image.open(texture), float)
    return [np.abs(x[0] - x[-1]).mean() / np.abs(np.diff(x, axis=0)).mean() for x in (pixels, pixels.swapaxes(0, 1))]
