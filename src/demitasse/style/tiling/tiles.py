"""Cutting an image into tiles whose features, each computed with a margin, are exactly the whole image's.

An image may have a border, in which it goes on mirrored, or from its other side. Tiles see that, but do not own it.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from demitasse.backends.geometry import ceil_div, round_up
from demitasse.ops.style.boxes import Box


class Span(NamedTuple):
    """Along one axis: a tile's own pixels, and those that it sees. Inner edges are multiples of the stride."""

    start: int
    end: int | None  # None at the image's end, where a layer may have a feature more or less.
    seen_start: int
    seen_end: int
    border: int = 0

    def own(self, stride: int, beyond: int) -> slice:
        start = (self.start - self.seen_start) // stride
        if self.end is None:
            return slice(start, min(beyond - self.border // stride, 0) or None)
        return slice(start, (self.end - self.seen_start) // stride + beyond)

    def placed(self, stride: int) -> slice:
        return slice(self.start // stride, self.end and self.end // stride)

    def pieces(self, length: int, wraps: bool) -> list[tuple[int, int, bool]]:
        """What it sees, in order: each piece's start in the image, its length, and whether it is mirrored."""
        found = []
        for copy in (-1, 0, 1):
            start, end = max(self.seen_start - copy * length, 0), min(self.seen_end - copy * length, length)
            is_mirrored = copy != 0 and not wraps
            if start < end:
                found.append((length - end if is_mirrored else start, end - start, is_mirrored))
        return found


class Tile(NamedTuple):
    rows: Span
    columns: Span
    wraps: bool = False

    def seen_in(self, image: Tensor) -> Tensor:
        rows, columns = self.rows.pieces(image.shape[2], self.wraps), self.columns.pieces(image.shape[3], self.wraps)
        bands = [_joined(image.narrow(2, top, height), columns, 3) for top, height, _ in rows]
        return _in_a_row([band.flip(2) if row[2] else band for band, row in zip(bands, rows, strict=True)], 2)

    def add_gradient(self, total: Tensor, of_seen: Tensor) -> None:
        """The backward of `seen_in`, added to the gradient of the whole image."""
        rows, columns = self.rows.pieces(total.shape[2], self.wraps), self.columns.pieces(total.shape[3], self.wraps)
        for (top, height, flips_rows), band in zip(rows, of_seen.split([row[1] for row in rows], 2), strict=True):
            parts = band.split([column[1] for column in columns], 3)
            for (left, width, flips_columns), part in zip(columns, parts, strict=True):
                flipped = [axis for axis, flips in ((2, flips_rows), (3, flips_columns)) if flips]
                total[:, :, top : top + height, left : left + width] += part.flip(flipped) if flipped else part

    def own(self, stride: int = 1, beyond: int = 0) -> Box:
        """In the features of what it sees."""
        return slice(None), slice(None), self.rows.own(stride, beyond), self.columns.own(stride, beyond)

    def placed(self, stride: int = 1) -> Box:
        """In the features of the image."""
        return slice(None), slice(None), self.rows.placed(stride), self.columns.placed(stride)


def _in_a_row(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _joined(x: Tensor, pieces: list[tuple[int, int, bool]], axis: int) -> Tensor:
    parts = [(x.narrow(axis, start, length), is_mirrored) for start, length, is_mirrored in pieces]
    return _in_a_row([part.flip(axis) if is_mirrored else part for part, is_mirrored in parts], axis)


def _spans(length: int, count: int, stride: int, margin: int, border: int) -> list[Span]:
    """At most `count`. All see as much, but for the last, so that each can reuse the memory of the one before."""
    inner = length + 2 * border - 2 * margin
    if count == 1 or inner <= stride:
        return [Span(0, None, -border, length + border, border)]
    step = round_up(ceil_div(inner, count), stride)
    spans = [
        Span(at + margin, at + margin + step, at, at + step + 2 * margin, border)
        for at in range(-border, inner - border, step)
    ]
    spans[0] = spans[0]._replace(start=0)
    return [*spans[:-1], spans[-1]._replace(end=None, seen_end=length + border)]


class Tiling(NamedTuple):
    stride: int = 1
    margin: float = math.inf
    most_pixels: float = math.inf  # That a tile may see.
    ranks: int = 1
    border: int = 0  # A multiple of the stride, and at most the margin.
    wraps: bool = False

    def whole(self, height: int, width: int) -> Tile:
        """The image as one tile. A small one has a smaller border."""
        border = min(self.border, min(height, width) // self.stride * self.stride)
        rows, columns = (Span(0, None, -border, length + border, border) for length in (height, width))
        return Tile(rows, columns, self.wraps)

    def tiles(self, height: int, width: int) -> list[Tile]:
        """Those with which the busiest rank sees the fewest pixels."""
        whole = self.whole(height, width)
        if self.margin == math.inf or (self.ranks == 1 and height * width <= self.most_pixels):
            return [whole]
        border = whole.rows.border
        rows, columns = (
            [_spans(length, n, self.stride, int(self.margin), border) for n in range(1, max(length // 64, 4) + 1)]
            for length in (height, width)
        )

        def cost(grid: tuple[list[Span], list[Span]]) -> tuple[float, int]:
            seen = math.prod(spans[0].seen_end - spans[0].seen_start for spans in grid)
            return max(seen - self.most_pixels, 0), seen * ceil_div(len(grid[0]) * len(grid[1]), self.ranks)

        best = min(itertools.product(rows, columns), key=cost)
        return [Tile(row, column, self.wraps) for row, column in itertools.product(*best)]
