"""Comparing contestants side by side."""

import contextlib
import statistics
import time

import torch

ROUNDS = 3


def agrees(got, expected):
    """Loosely, as some peers sum millions of terms in float32."""
    return bool((got - expected).abs().max() < 2e-3 * expected.abs().max())


def forward_and_backward(function, x):
    """A call that gives the gradient of `x`, and computes those of a module's parameters too.

    The result's gradient has the result's layout, as it would from the next layer.
    """
    leaves = x.detach().requires_grad_(), *getattr(function, "parameters", tuple)()
    y = function(leaves[0]).detach()
    noise = torch.randn(y.shape, device=y.device, generator=torch.Generator(y.device).manual_seed(1))
    dy = torch.empty_like(y).copy_(noise)
    return lambda: torch.autograd.grad(function(leaves[0]), leaves, dy)[0]


def copies(x, y):
    """How many copies of `x` move as many bytes as a forward, and as a forward + backward, must."""
    output = y.numel() / x.numel()
    return (1 + output) / 2, (3 + 2 * output) / 2


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _round(call, seconds=0.05):
    """The median time of a call, after the first fifth of the calls."""
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or (len(times) < 5 and sum(times) < 0.3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :])


def _take_over(call):
    """Let the last library's threads stop spinning, and the system spread this one's over the cores."""
    time.sleep(0.03)
    end = time.perf_counter() + 0.15
    while time.perf_counter() < end:
        call()


def race(calls, always=(), pool=lambda name: name):
    """Seconds a call for each name: its best round, with the contestants taking turns.

    One that is far behind the others after a round gets no more, unless it is named in `always`. `pool` tells whose
    threads a contestant runs on.
    """
    best, last = {}, None
    for turn in range(ROUNDS):
        lead = min((seconds for name, seconds in best.items() if name not in always), default=0)
        for name, call in calls.items():
            if not turn or name in always or best[name] < 2 * lead:
                if pool(name) != last:
                    _take_over(call)
                best[name], last = min(_round(call), best.get(name, float("inf"))), pool(name)
    return best
