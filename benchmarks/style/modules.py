"""`VGGFeatures` against torchvision's VGG-16, forward and backward on a batch."""

import functools

import torch
import torchvision

import demitasse as dt
from benchmarks.report import OURS
from benchmarks.timing import race
from demitasse.style.features import weights

ENDS = {"relu1_2": 4, "relu2_2": 9, "relu3_3": 16, "relu4_3": 23}  # Johnson's layers, and their ends in `features`.
SHAPES = (4, 3, 256, 256), (8, 3, 96, 96), (2, 3, 333, 500)


def _torchvisions():
    net = torchvision.models.vgg16(init_weights=False).eval().requires_grad_(False)
    net.load_state_dict(weights.load("vgg16"), strict=False)
    layers = net.features.to(memory_format=torch.channels_last)
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def features(x):
        x, found, start = normalise(x), {}, 0
        for name, end in ENDS.items():
            x, start = layers[start:end](x), end
            found[name] = x
        return found

    return features


def _both_ways(features, x, dys):
    ys = list(features(x).values())
    return *ys, torch.autograd.grad(ys, x, dys)[0]


def rows():
    contestants = {OURS: dt.VGGFeatures(list(ENDS)), "torchvision": _torchvisions()}
    torch.manual_seed(0)
    for shape in SHAPES:
        x = torch.rand(shape).contiguous(memory_format=torch.channels_last).requires_grad_()
        dys = [torch.rand_like(y) for y in contestants[OURS](x).values()]
        calls = {name: functools.partial(_both_ways, features, x, dys) for name, features in contestants.items()}
        pairs = zip(*(call() for call in calls.values()), strict=True)
        *errors, of_gradient = (((a - b).norm() / b.norm()).item() for a, b in pairs)
        yield {"shape": shape, "errors": [max(errors), of_gradient]} | race(calls, always=calls)
