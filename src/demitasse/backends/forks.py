"""Keeps a forked child on one thread. OpenMP's threads do not exist there, and it would wait for them forever."""

import functools
import os

import torch

is_forked = False  # The kernels heed this even if the child sets more threads.


def _stay_on_one_thread() -> None:
    global is_forked
    is_forked = True
    torch.set_num_threads(1)


@functools.cache
def guard() -> None:
    """Call it before work that may start the threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_stay_on_one_thread)
