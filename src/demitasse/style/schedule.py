"""Which sizes to work through, with which layers, when to leave each, and how much is left to do.

Deep layers at a fine size only repeat what the sizes before it have settled. So a fine size takes the shallow ones
alone, for a few steps, and is held to the picture that it starts from.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from demitasse._support.errors import InputError
from demitasse.options import StyleOptions

_COARSEST = 100  # The least long side that is chosen, in pixels.
_WINDOW = 10
# A size is done when the last `_WINDOW` evaluations have lowered the loss by less than a share: a coarse size's, and
# the final one's. With `gram`, much of the look settles late; with `neighbors`, much of the loss can never go.
_GAINS = {"wasserstein": (0.4, 0.28), "gram": (0.1, 0.03), "neighbors": (0.03, 0.02)}
_USUAL = 30  # Evaluations at one size, as a guess before it starts.
_MOST = 1000


class Shallow(NamedTuple):
    """How a fine size is painted."""

    stride: int  # The largest of its layers'.
    evaluations: int
    cost: float  # Of one, beside one with all layers, for VGG.


# By the long side above which each applies: 512 px and 1024 px, times √2.
_FINE = {1448: Shallow(4, 12, 0.45), 724: Shallow(8, 18, 0.75)}


class Stage(NamedTuple):
    reduction: int  # By how much its size is smaller than the final one.
    shallow: Shallow | None = None

    @property
    def cost(self) -> float:
        """Of an evaluation, beside one at the final size with all layers."""
        return (self.shallow.cost if self.shallow else 1) / self.reduction**2


def reductions(scales: int | None, size: int, shortest: int, stride: int, start: int | None) -> list[int]:
    """By how much each size is smaller than the final one, coarsest first.

    `shortest` is the least side of any picture, and `start` the long side of a picture to go on from.
    """
    possible = (shortest // stride).bit_length()
    if scales is None:
        scales = max(min((size // max(start or 0, _COARSEST)).bit_length(), possible - 1), 1)
    elif scales > possible:
        raise InputError(f"scales must be at most {possible}, or a side would be under {stride} px; got {scales}")
    return [1 << n for n in reversed(range(scales))]


def later_stage(reduction: int, size: int, least_stride: int, options: StyleOptions) -> Stage:
    """For any size but the first. It keeps the layers up to `least_stride` at least."""
    if reduction == 1 and options.iterations is not None:
        return Stage(reduction)
    fitting = (own for side, own in _FINE.items() if size > side * reduction and own.stride >= least_stride)
    return Stage(reduction, next(fitting, None))


def evaluations(losses: Sequence[float], stage: Stage, options: StyleOptions) -> int:
    """How many evaluations this size will have had at its end: exact once that is no more than it has had."""
    iterations, (coarse_gain, final_gain), final = options.iterations, _GAINS[options.method], stage.reduction == 1
    if final and iterations is not None:
        return iterations
    done, most = len(losses), iterations or _MOST
    if stage.shallow:
        return min(stage.shallow.evaluations, most)
    if done <= _WINDOW:
        return min(_USUAL, most)
    gain, least = losses[-1 - _WINDOW] - losses[-1], losses[-1] * (final_gain if final else coarse_gain)
    if not gain > least > 0:
        return done
    # The gain falls roughly with the square of the number of evaluations.
    return min(math.ceil(min((done - _WINDOW / 2) * math.sqrt(gain / least) + _WINDOW / 2, 2 * done + _USUAL)), most)
