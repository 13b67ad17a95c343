"""What style transfer minimises, in two parts: sums over a tile, which add up, and the loss that their totals give."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.ops.distance import squared_distance
from demitasse.ops.gram import gram
from demitasse.ops.tv_loss import tv_loss
from demitasse.options import StyleOptions
from demitasse.style.backbone import VGG

Sums = dict[tuple[str, str], Tensor]  # By kind of term, and layer.


class Tile(NamedTuple):
    """A rectangle of pixels. Edges inside the picture are multiples of the backbone's stride."""

    top: int
    bottom: int
    left: int
    right: int

    def cut(self, x: Tensor, stride: int = 1) -> Tensor:
        top, bottom, left, right = (edge // stride for edge in self)
        if top == left == 0 and bottom >= x.shape[2] and right >= x.shape[3]:
            return x  # Even a whole slice would cost its backward a copy.
        return x[:, :, top:bottom, left:right]


def _style_gram(features: Tensor, alpha: Tensor | None, stride: int) -> Tensor:
    """The Gram matrix over positions, each weighted by how visible it is."""
    if alpha is None:
        return gram(features, normalize="positions")
    weights = F.avg_pool2d(alpha, stride)
    return gram(features * weights.sqrt()) / weights.sum().clamp(min=1e-30)


class Objective:
    """The loss of pictures of the content's size. Pictures are `(1, 3, H, W)`, and the style's alpha `(1, 1, H, W)`."""

    def __init__(
        self, backbone: VGG, content: Tensor, style: Tensor, alpha: Tensor | None, options: StyleOptions
    ) -> None:
        self._backbone = backbone
        height, width = content.shape[2:]
        self.whole = Tile(0, height, 0, width)
        self._targets: Sums = {}
        self._scales: dict[tuple[str, str], float] = {}  # What makes a target's length 1.
        self._weights = {("tv", ""): options.tv_weight / content.numel()}
        for layer, features in backbone.features(content, backbone.content_layers).items():
            self._add_term("content", layer, features.float(), options.content_weight)
        for layer, features in backbone.features(style, backbone.style_layers).items():
            stride = backbone.stride_of(layer)
            # The sums are not divided by the number of positions, so the target is multiplied by it.
            target = _style_gram(features, alpha, stride) * ((height // stride) * (width // stride))
            self._add_term("style", layer, target, options.style_weight / len(backbone.style_layers))

    def _add_term(self, kind: str, layer: str, target: Tensor, weight: float) -> None:
        """A term is relative to its target, and is dropped if that is zero."""
        norm = torch.linalg.vector_norm(target.cpu(), dtype=torch.float64).item()
        if weight and norm:
            self._weights[kind, layer], self._scales[kind, layer] = weight, 1 / norm
            self._targets[kind, layer] = target / norm if kind == "style" else target.clone()

    def sums(self, x: Tensor, tile: Tile) -> Sums:
        margin = self._backbone.margin
        top, left = max(tile.top - margin, 0), max(tile.left - margin, 0)
        seen = Tile(top, tile.bottom + margin, left, tile.right + margin).cut(x)
        own = Tile(tile.top - top, tile.bottom - top, tile.left - left, tile.right - left)
        features = self._backbone.features(seen, {layer for _, layer in self._targets})
        sums = {("tv", ""): tv_loss(tile._replace(bottom=tile.bottom + 1, right=tile.right + 1).cut(x))}
        # The backward then starts with the largest features, whose memory the smaller gradients can take over.
        for (kind, layer), target in reversed(self._targets.items()):
            stride, scale = self._backbone.stride_of(layer), self._scales[kind, layer]
            part = own.cut(features[layer], stride)
            if kind == "style":
                sums[kind, layer] = gram(part, alpha=scale)
            else:
                sums[kind, layer] = squared_distance(part, tile.cut(target, stride)) * scale**2
        return sums

    def loss(self, sums: Sums) -> Tensor:
        terms = [
            self._weights[key] * (squared_distance(total, self._targets[key]) if key[0] == "style" else total)
            for key, total in sums.items()
        ]
        return torch.stack(terms).sum()

    def __call__(self, x: Tensor) -> Tensor:
        return self.loss(self.sums(x, self.whole))

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            loss = self(x)
        return loss.detach(), torch.autograd.grad(loss, x)[0]
