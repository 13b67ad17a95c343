"""Style transfer's objective as people write it in PyTorch: channels-last, with `torch.optim.LBFGS`."""

import torch
import torch.nn.functional as F

from demitasse.style.features import vgg
from demitasse.style.features.encoder import STYLE_LAYERS


def objective(tensors, content, style, dtype=torch.float32):
    layers = [
        (name, *(tensors[f"{key}.{kind}"].to(content.device, dtype) for kind in ("weight", "bias")))
        for name, key, _ in vgg.convolutions("vgg16")
    ]
    layers = [(name, weight.contiguous(memory_format=torch.channels_last), bias) for name, weight, bias in layers]
    mean, stdev = content.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)

    def features(x):
        x, found = ((x - mean) / stdev).to(dtype, memory_format=torch.channels_last), {}
        for name, weight, bias in layers:
            x = F.max_pool2d(x, 2) if found and name.endswith("_1") else x
            x = found[name] = F.conv2d(x, weight, bias, padding=1).relu_()
        # Positions by channels, so that the gradient comes back channels-last.
        columns = [found[name].permute(0, 2, 3, 1).flatten(0, 2) for name in STYLE_LAYERS]
        return [found["relu4_2"].float(), *((column.T @ column).float() / len(column) for column in columns)]

    targets = features(content)[:1] + features(style)[1:]
    scales = [weight / target.square().sum() for weight, target in zip([1] + [4] * 5, targets, strict=True)]

    def loss(x):
        tv = (x.diff(dim=3)[:, :, :-1].square() + x.diff(dim=2)[..., :-1].square()).sum() / x.numel()
        terms = zip(scales, features(x), targets, strict=True)
        return tv + sum(scale * F.mse_loss(value, target, reduction="sum") for scale, value, target in terms)

    return loss


def stepper(loss, x, history):
    """A function that evaluates the loss once and moves `x`. L-BFGS would stop early on an unscaled loss."""
    search = torch.optim.LBFGS([x], max_iter=1, history_size=history, tolerance_grad=0, tolerance_change=0)

    def closure():
        x.grad = None
        scaled = 1e4 * loss(x)
        scaled.backward()
        return scaled

    return lambda: search.step(closure)
