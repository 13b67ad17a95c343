"""Cutting an image into tiles whose features, each computed with a margin, are exactly the whole image's."""

import itertools
import math
from typing import NamedTuple

from demitasse.backends.geometry import ceil_div, round_up
from demitasse.ops.style.boxes import Box


class Span(NamedTuple):
    """Along one axis: a tile's own pixels, and those that it sees. Inner edges are multiples of the stride."""

    start: int
    end: int | None  # None at the image's end, where a layer may have a feature more or less.
    seen_start: int
    seen_end: int

    def cut(self, stride: int, origin: int, beyond: int) -> slice:
        return slice((self.start - origin) // stride, self.end and (self.end - origin) // stride + beyond)


class Tile(NamedTuple):
    rows: Span
    columns: Span

    @property
    def seen(self) -> Box:
        """In the image."""
        return slice(None), slice(None), *(slice(span.seen_start, span.seen_end) for span in self)

    def own(self, stride: int = 1, beyond: int = 0) -> Box:
        """In the features of what it sees."""
        return slice(None), slice(None), *(span.cut(stride, span.seen_start, beyond) for span in self)

    def placed(self, stride: int) -> Box:
        """In the features of the image."""
        return slice(None), slice(None), *(span.cut(stride, 0, 0) for span in self)


def _spans(length: int, count: int, stride: int, margin: int) -> list[Span]:
    """At most `count`. All see as much, but for the last, so that each can reuse the memory of the one before."""
    if count == 1 or length <= 2 * margin + stride:
        return [Span(0, None, 0, length)]
    step = round_up(ceil_div(length - 2 * margin, count), stride)
    starts = range(0, length - 2 * margin, step)
    spans = [Span(at and at + margin, at + margin + step, at, at + step + 2 * margin) for at in starts]
    return [*spans[:-1], spans[-1]._replace(end=None, seen_end=length)]


class Tiling(NamedTuple):
    stride: int = 1
    margin: float = math.inf
    most_pixels: float = math.inf  # That a tile may see.
    ranks: int = 1

    def tiles(self, height: int, width: int) -> list[Tile]:
        """Those with which the busiest rank sees the fewest pixels."""
        if self.margin == math.inf or (self.ranks == 1 and height * width <= self.most_pixels):
            return [Tile(Span(0, None, 0, height), Span(0, None, 0, width))]
        rows, columns = (
            [_spans(length, count, self.stride, int(self.margin)) for count in range(1, max(length // 64, 4) + 1)]
            for length in (height, width)
        )

        def cost(grid: tuple[list[Span], list[Span]]) -> tuple[float, int]:
            seen = grid[0][0].seen_end * grid[1][0].seen_end
            return max(seen - self.most_pixels, 0), seen * ceil_div(len(grid[0]) * len(grid[1]), self.ranks)

        return list(itertools.starmap(Tile, itertools.product(*min(itertools.product(rows, columns), key=cost))))
