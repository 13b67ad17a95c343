"""Timing contestants side by side."""

import statistics
import time

ROUNDS = 3


def _round(call, seconds=0.06):
    """The median time of a call."""
    time.sleep(0.12)  # Another library's threads spin for a while after their last job.
    warm_until = time.perf_counter() + 0.02
    while time.perf_counter() < warm_until:
        call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(calls, always=()):
    """Seconds a call for each name: its best round, with the contestants taking turns.

    One that is far behind the others after a round gets no more, unless it is named in `always`.
    """
    best = {name: _round(call) for name, call in calls.items()}
    for _ in range(ROUNDS - 1):
        lead = min((seconds for name, seconds in best.items() if name not in always), default=0)
        for name, call in calls.items():
            if name in always or best[name] < 2 * lead:
                best[name] = min(best[name], _round(call))
    return best
