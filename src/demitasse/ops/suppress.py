"""Non-maximum suppression. Private."""

import torch
from torch import Tensor

from demitasse import backends
from demitasse.ops._define import is_eager


def _overlaps(boxes: Tensor) -> Tensor:
    """The intersection over the union of each pair, which is NaN for two empty boxes."""
    a, b = boxes.unsqueeze(-2), boxes.unsqueeze(-3)
    common = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0)
    sides = boxes[..., 2:] - boxes[..., :2]
    inside, areas = common[..., 0] * common[..., 1], sides[..., 0] * sides[..., 1]
    return inside / (areas.unsqueeze(-1) + areas.unsqueeze(-2) - inside)


def reference(boxes: Tensor, valid: Tensor, threshold: float, eta: float) -> Tensor:
    """Each round settles at least one more box, and few rounds usually settle all."""
    overlaps, order = _overlaps(boxes), torch.arange(boxes.shape[-2], device=boxes.device)
    overlaps = overlaps.masked_fill(order[:, None] <= order, 0)  # A box yields only to better ones.
    limits = [threshold]
    while eta < 1 and limits[-1] > 0.5 and len(limits) < 10_000:
        limits.append(limits[-1] * eta)
    table = boxes.new_tensor(limits)

    def settle(kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        limit = table[(kept.long().cumsum(-1) - kept.long()).clamp(max=len(limits) - 1)]
        return valid & (((overlaps > limit[..., None]) & kept.unsqueeze(-2)).sum(-1) == 0), kept.clone()

    if torch.compiler.is_exporting():
        return torch.while_loop(lambda new, old: (new != old).sum() > 0, settle, (valid.clone(), ~valid))[0]
    kept, before = valid, ~valid
    while not torch.equal(kept, before):
        kept, before = settle(kept, before)
    return kept


def suppress(boxes: Tensor, valid: Tensor, threshold: float, eta: float) -> Tensor:
    """Which of `(..., K, 4)` corners in float32, best first, overlap no better box that is kept.

    Those that are `valid` come first. A `threshold` above 0.5 is multiplied by `eta` after each box that is kept.
    """
    if not (is_eager(boxes) and boxes.numel()) or backends.choose(boxes) == "reference":
        return reference(boxes, valid, threshold, eta)
    kept = torch.empty(valid.shape, dtype=torch.bool)
    kernel = backends.kernels("numba", "suppress").forward(tuple(valid.shape), threshold, eta)
    kernel(boxes.cpu().contiguous(), valid.cpu().contiguous(), kept)
    return kept.to(boxes.device)
