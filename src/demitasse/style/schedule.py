"""Which sizes to work through, when to leave each, and how much is left to do."""

import math
from collections.abc import Sequence

from demitasse._support.errors import InputError
from demitasse.options import StyleOptions

_COARSEST = 200  # The least long side that is chosen, in pixels.
_WINDOW = 10
# A size is done when the last `_WINDOW` evaluations have lowered the loss by less than a share: a coarse size's, and
# the final one's. With `gram`, much of the look settles late; with `neighbors`, much of the loss can never go.
_GAINS = {"wasserstein": (0.1, 0.08), "gram": (0.1, 0.03), "neighbors": (0.03, 0.02)}
_USUAL = 50  # Evaluations at one size, as a guess before it starts.
_MOST = 1000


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


def evaluations(losses: Sequence[float], final: bool, options: StyleOptions) -> int:
    """How many evaluations this size will have had at its end: exact once that is no more than it has had."""
    iterations, (coarse_gain, final_gain) = options.iterations, _GAINS[options.method]
    if final and iterations is not None:
        return iterations
    done, most = len(losses), iterations or _MOST
    if done <= _WINDOW:
        return min(_USUAL, most)
    gain, least = losses[-1 - _WINDOW] - losses[-1], losses[-1] * (final_gain if final else coarse_gain)
    if not gain > least > 0:
        return done
    # The gain falls roughly with the square of the number of evaluations.
    return min(math.ceil(min((done - _WINDOW / 2) * math.sqrt(gain / least) + _WINDOW / 2, 2 * done + _USUAL)), most)
