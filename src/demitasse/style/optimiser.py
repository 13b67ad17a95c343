"""L-BFGS for a picture in [0, 1], as a generator over one state.

Values that are held at a bound by their gradient are left out of a step, and each step is clipped to the bounds. The
first guess at the inverse Hessian favours smooth changes, which the gradient, dominated by fine detail, neglects.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

HISTORY = 20
_FIRST_STEP = 0.01  # Root mean square, in units of the pixels.
_LEVELS, _GAIN = 5, 2.0  # Coarser copies in the preconditioner, and the weight of each against the one before.

Evaluate = Callable[[Tensor], tuple[Tensor, Tensor]]  # From a picture to its loss and gradient.


@dataclass
class State:
    """All that the optimiser knows. `x` is the best picture so far, and is never changed in place."""

    x: Tensor
    gradient: Tensor
    steps: Tensor  # (history, values): the latest changes of x, in a ring
    changes: Tensor  # and of the gradient.
    products: Tensor  # [i, j] is steps[i] · changes[j], where step i is no newer than change j.
    pairs: int = 0  # Ever stored.
    scale: float = 0.0  # Of the first guess.
    length: float = 1.0  # The share of the next step to take.
    losses: list[float] = field(default_factory=list)  # The best after each evaluation.

    @classmethod
    def at(cls, x: Tensor, history: int = HISTORY) -> "State":
        rings = x.new_empty(history, x.numel()), x.new_empty(history, x.numel())
        return cls(x, torch.zeros_like(x), *rings, x.new_zeros(history, history))


@functools.cache
def _blur(device: torch.device) -> Tensor:
    taps = 0.5 - 0.25 * torch.arange(-1, 2, device=device).abs()
    return torch.outer(taps, taps).repeat(3, 1, 1, 1)


def _precondition(v: Tensor, levels: int = _LEVELS) -> Tensor:
    """`v` plus its coarser copies. Each is restricted and spread by a pair of adjoint filters, so this is symmetric."""
    if not levels or min(v.shape[2:]) < 2:
        return v
    kernel = _blur(v.device)
    coarse = _precondition(F.conv2d(v, kernel, stride=2, padding=1, groups=3), levels - 1)
    extra = [1 - side % 2 for side in v.shape[2:]]
    return v + 4 * _GAIN * F.conv_transpose2d(coarse, kernel, stride=2, padding=1, output_padding=extra, groups=3)


def _direction(state: State, gradient: Tensor) -> Tensor:
    """The inverse Hessian times the gradient: the two loops of L-BFGS as two triangular solves."""
    history = len(state.steps)
    count, oldest = min(state.pairs, history), state.pairs % history if state.pairs > history else 0
    if not count:
        smooth = _precondition(gradient)
        return smooth * (_FIRST_STEP / smooth.square().mean().sqrt().clamp(min=1e-30))
    steps, changes = state.steps[:count], state.changes[:count]
    upper = state.products[:count, :count].roll((-oldest, -oldest), (0, 1))

    def solve(matrix: Tensor, ring: Tensor, is_upper: bool) -> Tensor:
        return torch.linalg.solve_triangular(matrix, ring.roll(-oldest)[:, None], upper=is_upper)[:, 0].roll(oldest)

    alpha = solve(upper, steps @ gradient.flatten(), True)
    guess = state.scale * _precondition(gradient - (alpha @ changes).view_as(gradient))
    weights = solve(upper.T, state.products.diagonal()[:count] * alpha - changes @ guess.flatten(), False)
    return guess + (weights @ steps).view_as(gradient)


def _remember(state: State, step: Tensor, change: Tensor) -> None:
    slot = state.pairs % len(state.steps)
    state.steps[slot], state.changes[slot] = step.flatten(), change.flatten()
    state.pairs += 1
    state.products[: state.pairs, slot] = state.steps[: state.pairs] @ state.changes[slot]


def _advance(state: State, evaluate: Evaluate) -> None:
    x, gradient = state.x, state.gradient
    free = torch.where(gradient > 0, x > 0, x < 1)
    trial = (x - state.length * _direction(state, gradient * free) * free).clamp(0, 1)
    value, new_gradient = evaluate(trial)
    step, change = trial - x, (new_gradient - gradient) * free
    dots = [(step * change).sum(), (change * _precondition(change)).sum(), (step * gradient).sum()]
    loss, curvature, stiffness, slope = torch.stack([value, *dots]).tolist()  # The one wait for a GPU.
    if loss < state.losses[-1] and math.isfinite(stiffness):
        if curvature > 0 and stiffness > 0:
            _remember(state, step, change)
            state.scale = curvature / stiffness
        state.x, state.gradient, state.length = trial, new_gradient, 1.0
        state.losses.append(loss)
        return
    if slope >= 0 or state.length < 0.01:  # The history misleads.
        state.pairs = 0
    rise = loss - state.losses[-1] - slope
    state.length *= min(max(-slope / (2 * rise), 0.1), 0.5) if 0 < rise < math.inf else 0.25
    state.losses.append(state.losses[-1])


def minimise(evaluate: Evaluate, state: State) -> Iterator[State]:
    """Yield the state after each evaluation, for ever."""
    if not state.losses:
        loss, state.gradient = evaluate(state.x)
        state.losses.append(loss.item())
        yield state
    while True:
        _advance(state, evaluate)
        yield state
