"""Losses and accuracy"""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from demitasse.net.formats import weights
from demitasse.net.formats.definition import Entry
from demitasse.net.layers.base import Elementwise, Layer, built_in
from demitasse.net.layers.checks import axis_of, count, indices, replaced, require, require_axes, require_same
from demitasse.net.limits import Shape, show
from demitasse.ops.layers import tv_loss

_LEAST_PROBABILITY = 1e-20


class _Loss(Layer):
    section, bottoms, tops = "loss_param", (2, 2), (1, 1)
    is_loss = True
    _usual_normalization = "VALID"

    def _ignored(self, labels: Tensor) -> Tensor:
        return (labels.long() == self.p.ignore_label) & ("ignore_label" in self.p.given)

    def _normalised(self, terms: Tensor, ignored: Tensor, batch: int) -> Tensor:
        p, total = self.p, terms.masked_fill(ignored, 0).sum()
        by_flag = ("VALID" if p.normalize else "BATCH_SIZE") if "normalize" in p.given else self._usual_normalization
        mode = p.normalization if "normalization" in p.given else by_flag
        if mode == "VALID":
            return total / (~ignored).sum().clamp(min=1)
        return total / max({"FULL": terms.numel(), "BATCH_SIZE": batch, "NONE": 1}[mode], 1)


class _Classifying(_Loss):
    """Scores along an axis, and a label for each place on the other axes."""

    def _axis(self, shape: Sequence[int]) -> int:
        return axis_of(1, shape)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        scores, labels = bottoms[:2]
        places = count(replaced(scores, self._axis(scores)))
        require(count(labels) == places, f"scores of {show(scores)} need {places} labels, but they are {show(labels)}")
        return [(), scores][: len(self.top_names)]

    def _rows(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A row of scores for each label, the labels as a column, and which are ignored."""
        rows, ignored = scores.movedim(self._axis(scores.shape), -1).flatten(0, -2), self._ignored(labels.flatten())
        return rows, indices(labels.flatten(), rows.shape[1], "a label", ignored)[:, None], ignored


@built_in("SoftmaxWithLoss", "SoftmaxLoss")
class SoftmaxWithLoss(_Classifying):
    """A second top is the probabilities."""

    tops, _section = (1, 2), "softmax_param"

    def _axis(self, shape: Sequence[int]) -> int:
        require_axes(tuple(shape), 2)
        return axis_of(self.settings.get(self._section, {}).get("axis", 1), shape)

    def _terms(self, logarithms: Tensor, labels: Tensor, *others: Tensor) -> Tensor:
        chosen = logarithms.gather(1, labels)[:, 0]
        # The floor is for the value alone, so that a hopeless sample still learns.
        return -(chosen - chosen.detach()) - chosen.detach().clamp(min=math.log(torch.finfo(torch.float32).tiny))

    def forward(self, scores: Tensor, labels: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        (rows, column, ignored), axis = self._rows(scores, labels), self._axis(scores.shape)
        loss = self._normalised(self._terms(rows.log_softmax(1), column, *others), ignored, count(scores.shape[:axis]))
        return (loss,) if len(self.top_names) == 1 else (loss, scores.softmax(axis))


@built_in("InfogainLoss")
class InfogainLoss(SoftmaxWithLoss):
    """Its `source` is looked for in the current folder, and then beside the prototxt."""

    bottoms, _section = (2, 3), "infogain_loss_param"

    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        if len(self.bottom_names) == 2:
            source = Path(entry.message.infogain_loss_param.source)
            require(source.name, "it needs a source, or a third bottom")
            matrix = weights.read_blob(source if source.exists() else entry.folder / source, "infogain")
            self.register_buffer("matrix", torch.from_numpy(matrix), persistent=False)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        classes = bottoms[0][self._axis(bottoms[0])]
        matrix = bottoms[2] if len(bottoms) == 3 else tuple(self.get_buffer("matrix").shape)
        require(count(matrix) == classes**2, f"its matrix must be {classes}×{classes}, but is {show(matrix)}")
        return super().shapes(*bottoms)

    def _terms(self, logarithms: Tensor, labels: Tensor, *others: Tensor) -> Tensor:
        matrix = (others[0].detach() if others else self.get_buffer("matrix")).reshape(logarithms.shape[1], -1)
        return -(matrix[labels[:, 0]] * logarithms.clamp(min=math.log(_LEAST_PROBABILITY))).sum(1)


class _BySample(_Loss):
    """A row of scores and a label for each sample."""

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require(bottoms[0][:1] == (count(bottoms[1]),), f"it needs a label for each sample of {show(bottoms[0])}")
        return [()]

    def _rows(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        rows = scores.reshape(scores.shape[0], count(scores.shape[1:]))
        return rows, indices(labels.flatten(), rows.shape[1], "a label")[:, None]


@built_in("MultinomialLogisticLoss")
class MultinomialLogisticLoss(_BySample):
    def forward(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        rows, column = self._rows(probabilities, labels)
        return -rows.gather(1, column).clamp(min=_LEAST_PROBABILITY).log().mean()


@built_in("HingeLoss")
class HingeLoss(_BySample):
    section = "hinge_loss_param"

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        rows, column = self._rows(scores, labels)
        margins = (1 + rows.scatter(1, column, -rows.gather(1, column))).relu()
        return (margins if self.p.norm == "L1" else margins.square()).sum(1).mean()


class _Comparing(_Loss):
    """Two bottoms with as many values in each sample."""

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 1)
        require_same(*bottoms[:2], by=lambda shape: (shape[:1], count(shape)))
        return [()]


@built_in("EuclideanLoss")
class EuclideanLoss(_Comparing):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b.reshape_as(a)).square().sum() / (2 * a.shape[0])


@built_in("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(_Comparing):
    _usual_normalization = "BATCH_SIZE"

    def forward(self, scores: Tensor, targets: Tensor) -> Tensor:
        targets = targets.detach().reshape_as(scores)
        terms = F.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        return self._normalised(terms, self._ignored(targets), scores.shape[0])


@built_in("ContrastiveLoss")
class ContrastiveLoss(_Comparing):
    section, bottoms = "contrastive_loss_param", (3, 3)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require(bottoms[0][:1] == (count(bottoms[2]),), f"it needs a label for each pair of {show(bottoms[0])}")
        return super().shapes(*bottoms)

    def forward(self, a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
        differences = (a - b.reshape_as(a)).reshape(a.shape[0], count(a.shape[1:]))
        squares, margin = differences.square().sum(1), self.p.margin
        apart = (margin - squares).relu() if self.p.legacy_version else (margin - differences.norm(dim=1)).relu() ** 2
        return torch.where(similar.flatten().long() != 0, squares, apart).mean() / 2


@built_in("TVLoss")
class TVLoss(Elementwise):
    section, is_loss = "tv_loss_param", True

    def setup(self) -> None:
        tv_loss.lower(self.p.beta, "sum", True)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        require_axes(bottoms[0], 2)
        return [()]

    def forward(self, x: Tensor) -> Tensor:
        return tv_loss.tv_loss(x, self.p.beta)


@built_in("Accuracy")
class Accuracy(_Classifying):
    """A second top is the accuracy of each class."""

    section, tops, is_loss = "accuracy_param", (1, 2), False

    def _axis(self, shape: Sequence[int]) -> int:
        require_axes(tuple(shape), 2)
        return axis_of(self.p.axis, shape)

    def shapes(self, *bottoms: Shape) -> Sequence[Shape]:
        super().shapes(*bottoms)
        classes = bottoms[0][self.p.axis]
        require(1 <= self.p.top_k <= classes, f"top_k must be from 1 to {classes}, got {self.p.top_k}")
        return [(), (classes,)][: len(self.top_names)]

    def forward(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        rows, column, ignored = self._rows(scores.detach(), labels)
        own, later = rows.gather(1, column), torch.arange(rows.shape[1], device=rows.device) > column
        is_right = (torch.where(later, rows >= own, rows > own).sum(1) < self.p.top_k) & ~ignored
        zeros = column.new_zeros(rows.shape[1])
        right, counted = (zeros.scatter_add(0, column[:, 0], flags.long()) for flags in (is_right, ~ignored))
        shares = [right.sum() / counted.sum().clamp(min=1), right / counted.clamp(min=1)]
        return tuple(share.to(scores.dtype) for share in shares[: len(self.top_names)])
