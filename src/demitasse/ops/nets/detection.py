"""SSD's detections: decoding boxes, and suppressing those that overlap better ones."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from demitasse import backends
from demitasse._support.torch_private import is_eager, is_exporting
from demitasse.backends.spec import Spec
from demitasse.ops.operation import Arguments, Inputs, Operation


class Rules(NamedTuple):
    classes: int
    shares_boxes: bool  # Among the classes.
    background: int
    code: str  # "CORNER", "CENTER_SIZE" or "CORNER_SIZE"
    has_variances: bool  # Whether the offsets are yet to be multiplied by them.
    clips: bool
    least: float  # A score counts if it is above this.
    most: int  # Of one class in one image, before the suppression.
    threshold: float
    eta: float
    kept: int  # The most in one image, or negative for all.


def largest(x: Tensor, k: int, axis: int) -> tuple[Tensor, Tensor]:
    """The `k` largest values and their indices; of equal ones, the first comes first."""
    if is_exporting():  # ONNX's own has that order.
        return x.topk(k, axis)
    values, at = x.max(axis, keepdim=True) if k == 1 else x.sort(dim=axis, descending=True, stable=True)
    return values.narrow(axis, 0, k), at.narrow(axis, 0, k)


def _overlaps(boxes: Tensor) -> Tensor:
    """The intersection over the union of each pair, which is NaN for two empty boxes."""
    a, b = boxes.unsqueeze(-2), boxes.unsqueeze(-3)
    common = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0)
    sides = boxes[..., 2:] - boxes[..., :2]
    inside, areas = common[..., 0] * common[..., 1], sides[..., 0] * sides[..., 1]
    return inside / (areas.unsqueeze(-1) + areas.unsqueeze(-2) - inside)


def unsuppressed(boxes: Tensor, valid: Tensor, threshold: float, eta: float) -> Tensor:
    """Which of `(..., K, 4)` corners, best first, are `valid` and overlap no better box that is kept.

    A `threshold` above 0.5 is multiplied by `eta` after each box that is kept. Each round settles at least one more
    box, and few rounds usually settle all.
    """
    overlaps, order = _overlaps(boxes), torch.arange(boxes.shape[-2], device=boxes.device)
    overlaps = overlaps.masked_fill(order[:, None] <= order, 0)  # A box yields only to better ones.
    limits = [threshold]
    while eta < 1 and limits[-1] > 0.5 and len(limits) < 10_000:
        limits.append(limits[-1] * eta)
    table = boxes.new_tensor(limits)

    def settle(kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        limit = table[(kept.long().cumsum(-1) - kept.long()).clamp(max=len(limits) - 1)]
        return valid & (((overlaps > limit[..., None]) & kept.unsqueeze(-2)).sum(-1) == 0), kept.clone()

    if is_exporting():
        return torch.while_loop(lambda new, old: (new != old).sum() > 0, settle, (valid.clone(), ~valid))[0]
    kept, before = valid, ~valid
    while not torch.equal(kept, before):
        kept, before = settle(kept, before)
    return kept


def _decoded(offsets: Tensor, priors: Tensor, variances: Tensor, rules: Rules) -> Tensor:
    offsets, sides = offsets * variances if rules.has_variances else offsets, priors[..., 2:] - priors[..., :2]
    if rules.code == "CENTER_SIZE":
        centres = (priors[..., :2] + priors[..., 2:]) / 2 + offsets[..., :2] * sides
        halves = offsets[..., 2:].exp() * sides / 2
        boxes = torch.cat([centres - halves, centres + halves], -1)
    else:
        boxes = priors + (offsets if rules.code == "CORNER" else offsets * torch.cat([sides, sides], -1))
    return boxes.clamp(0, 1) if rules.clips else boxes


def _reference(offsets: Tensor, scores: Tensor, priors: Tensor, rules: Rules) -> Tensor:
    """All shapes but the result's follow from the inputs', as an export needs."""
    images, (priors, variances), classes = scores.shape[0], priors.reshape(2, -1, 4), rules.classes
    offsets = offsets.reshape(images, priors.shape[0], 1 if rules.shares_boxes else classes, 4).transpose(1, 2)
    image, label = (torch.arange(n, device=scores.device, dtype=scores.dtype) for n in (images, classes))
    scores = scores.reshape(images, priors.shape[0], classes)
    scores = scores.masked_fill(~(scores > rules.least) | (label == rules.background), -math.inf).transpose(1, 2)
    scores, at = largest(scores, min(priors.shape[0], rules.most), 2)
    offsets = offsets.expand(-1, classes, -1, -1).gather(2, at[..., None].expand(-1, -1, -1, 4))
    boxes = _decoded(offsets, priors[at], variances[at], rules)
    kept = unsuppressed(boxes, scores > -math.inf, rules.threshold, rules.eta).flatten(1)
    if rules.kept >= 0:
        ranked = scores.flatten(1).masked_fill(~kept, -math.inf)
        best = largest(ranked, min(ranked.shape[1], rules.kept), 1)[1]
        kept = kept & (torch.zeros_like(ranked).scatter(1, best, 1) > 0)
    columns = torch.stack(torch.broadcast_tensors(image[:, None, None], label[:, None], scores), -1)
    return torch.cat([columns, boxes], -1).flatten(0, 2).index_select(0, kept.flatten().nonzero()[:, 0])


def _best(rows: Tensor, counts: Tensor, rules: Rules) -> Tensor:
    """The result, from what the kernel leaves for each image and class."""
    found = rows.numpy()[np.arange(rows.shape[1]) < counts.numpy()]
    if 0 <= rules.kept < len(found):
        order = np.lexsort((-found[:, 2], found[:, 0]))
        ranks = np.arange(len(found)) - np.searchsorted(found[:, 0], found[:, 0])
        found = found[np.sort(order[ranks < rules.kept])]
    return torch.from_numpy(found)


class _Detect(Operation):
    """A plan's sizes are fixed, so the kernel has room for all the rows that there could be."""

    name = "detection"

    def reference(self, offsets: Tensor, scores: Tensor, priors: Tensor, rules: Rules) -> Tensor:
        return _reference(offsets, scores, priors, rules)

    def outputs(self, offsets: Any, scores: Any, priors: Any, rules: Rules) -> Sequence[Spec]:
        lists, most = scores.shape[0] * rules.classes, min(rules.most, math.prod(priors.shape) // 8)
        return [Spec((lists, most, 7), torch.float32, False), Spec((lists, 1), torch.int64, False)]

    def spec(self, x: Tensor, arguments: Arguments) -> Spec:
        return Spec(tuple(x.shape), x.dtype, False)

    def has_kernel(self, inputs: Inputs, arguments: Arguments, needs_gradient: bool) -> bool:
        (offsets, scores, priors), (rules,) = (math.prod(x.shape) for x in inputs), arguments
        boxes, sets = inputs[1].shape[0] * (priors // 8), 1 if rules.shares_boxes else rules.classes
        fits = (offsets, scores) == (4 * boxes * sets, boxes * rules.classes)
        return fits and super().has_kernel(inputs, arguments, needs_gradient)

    def run(self, inputs: Inputs, arguments: Arguments = ()) -> Tensor:
        found = super().run(inputs, arguments)
        return found if isinstance(found, Tensor) else _best(*found, *arguments)


operation = _Detect()


def detections(offsets: Tensor, scores: Tensor, priors: Tensor, rules: Rules) -> Tensor:
    """Rows of image, label, score and corners, by image, label and score. They have no gradient.

    `offsets` are `(images, priors, 1 or classes, 4)`, `scores` `(images, priors, classes)`, and `priors`, with their
    variances, `(2, priors, 4)`; each in any shape that has that order.
    """
    inputs = [x.detach().float() if x.requires_grad else x.float() for x in (offsets, scores, priors)]
    if scores.is_cpu or scores.is_meta or not is_eager():
        return operation.run(inputs, (rules,))
    with backends.use_backend("numba"):  # The reference would wait for the device in each round of its suppression.
        return operation.run([x.cpu() for x in inputs], (rules,)).to(scores.device)
