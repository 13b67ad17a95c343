"""L-BFGS for a picture in [0, 1], as a generator over one state.

Values that are held at a bound by their gradient are left out of a step, and each step is clipped to the bounds.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from demitasse.style.optim.preconditioner import Guess, weigh

HISTORY = 6  # Twice as long saves only a twentieth of the steps, even of a long run.
_FIRST_STEP = 0.02  # Root mean square, in units of the pixels.
_BOLDNESS = 1.7  # Kinks of the ReLUs pass for curvature, so the usual scale of the first guess is too timid.
_RENEWAL = 0.4  # The latest step's share in that scale. Taken whole, it would swing from step to step.

Evaluate = Callable[[Tensor], tuple[Tensor, Tensor]]  # From a picture to its loss and gradient.


@dataclass
class State:
    """All that the optimiser knows. `x` is the best picture so far, and is never changed in place."""

    x: Tensor
    gradient: Tensor
    energy: Tensor  # The preconditioner's memory.
    steps: Tensor  # (history, values): the latest changes of x, in a ring
    changes: Tensor  # and of the gradient.
    products: Tensor  # [i, j] is steps[i] · changes[j], where step i is no newer than change j.
    pairs: int = 0  # Ever stored.
    scale: float = 0.0  # Of the first guess.
    length: float = 1.0  # The share of the next step to take.
    losses: list[float] = field(default_factory=list)  # The best after each evaluation.
    is_whole: bool = True  # False while it is being changed.

    @classmethod
    def at(cls, x: Tensor, history: int = HISTORY) -> "State":
        rings = x.new_zeros(history, x.numel()), x.new_zeros(history, x.numel())
        return cls(x, torch.zeros_like(x), x.new_zeros(()), *rings, x.new_zeros(history, history))


def _direction(state: State, gradient: Tensor, guess: Guess) -> Tensor:
    """The inverse Hessian times the gradient, which is overwritten. L-BFGS's two loops are triangular solves."""
    history = len(state.steps)
    count, oldest = min(state.pairs, history), state.pairs % history if state.pairs > history else 0
    if not count:
        smooth = guess.times(gradient)
        return smooth.mul_(_FIRST_STEP / smooth.square().mean().sqrt().clamp(min=1e-30))
    steps, changes = state.steps[:count], state.changes[:count]
    upper = state.products[:count, :count].roll((-oldest, -oldest), (0, 1))

    def solve(matrix: Tensor, ring: Tensor, is_upper: bool) -> Tensor:
        return torch.linalg.solve_triangular(matrix, ring.roll(-oldest)[:, None], upper=is_upper)[:, 0].roll(oldest)

    alpha = solve(upper, steps @ gradient.flatten(), True)
    gradient.view(-1).addmv_(changes.T, alpha, beta=state.scale, alpha=-state.scale)
    guessed = guess.times(gradient).reshape(-1)
    beta = solve(upper.T, state.products.diagonal()[:count] * alpha - changes @ guessed, False)
    return guessed.addmv_(steps.T, beta).view_as(gradient)


def _remember(state: State, step: Tensor, change: Tensor) -> None:
    slot = state.pairs % len(state.steps)
    state.steps[slot], state.changes[slot] = step.flatten(), change.flatten()
    state.pairs += 1
    state.products[: state.pairs, slot] = state.steps[: state.pairs] @ state.changes[slot]


def _free(state: State) -> Tensor:
    """0 where a value is at the bound that its gradient pushes it to, and else 1."""
    bound = torch.lt(state.gradient, 0, out=torch.empty_like(state.x))
    return bound.ne_(state.x)


def _trial(state: State, guess: Guess) -> Tensor:
    free = _free(state)
    direction = _direction(state, (free * state.gradient).contiguous(), guess)
    return torch.addcmul(state.x, direction, free, value=-state.length, out=direction).clamp_(0, 1)


def _retreat(state: State, loss: float, slope: float) -> None:
    if slope >= 0 or state.length < 0.01:  # The history misleads.
        state.pairs, state.scale = 0, 0.0
    rise = loss - state.losses[-1] - slope
    state.length *= min(max(-slope / (2 * rise), 0.1), 0.5) if 0 < rise < math.inf else 0.25
    state.losses.append(state.losses[-1])


def _advance(state: State, evaluate: Evaluate, wraps: bool) -> None:
    energy, guess = weigh(state.energy, state.gradient, wraps)
    value, gradient = evaluate(trial := _trial(state, guess))
    change = (gradient - state.gradient).mul_(_free(state))
    norm, step = guess.norm(change), (trial - state.x).flatten()
    dots = [value, step @ change.flatten(), norm, step @ state.gradient.flatten()]
    loss, curvature, stiffness, slope = torch.stack(dots).tolist()  # The optimiser's one wait for a GPU.
    state.is_whole, state.energy = False, energy
    if loss < state.losses[-1] and math.isfinite(stiffness):
        if curvature > 0 and stiffness > 0:
            _remember(state, step, change)
            scale = _BOLDNESS * curvature / stiffness
            state.scale = scale**_RENEWAL * (state.scale or scale) ** (1 - _RENEWAL)
        state.x, state.gradient, state.length = trial, gradient, 1.0
        state.losses.append(loss)
    else:
        _retreat(state, loss, slope)
    state.is_whole = True


def minimise(evaluate: Evaluate, state: State, wraps: bool = False) -> Iterator[State]:
    """Yield the state after each evaluation, for ever."""
    if not state.losses:
        loss, state.gradient = evaluate(state.x)
        state.losses.append(loss.item())
        yield state
    while True:
        _advance(state, evaluate, wraps)
        yield state
