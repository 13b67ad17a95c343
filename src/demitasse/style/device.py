"""The precision of a run, and the modes of PyTorch in which it runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from demitasse.backends.spec import has_gpu_bfloat16
from demitasse.ops.nets.convolution import EMULATED_ON_CPU
from demitasse.options import StyleOptions

_one_on_mps = threading.RLock()  # Two threads on MPS abort the process.


def choose_type(options: StyleOptions, device: torch.device) -> torch.dtype:
    if options.precision != "auto":
        dtype = getattr(torch, options.precision)
        return torch.float32 if device.type == "cpu" and dtype in EMULATED_ON_CPU else dtype
    return torch.bfloat16 if has_gpu_bfloat16(device) else torch.float32


@contextmanager
def _setting(flags: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(flags, name)
    setattr(flags, name, value)
    try:
        yield
    finally:
        setattr(flags, name, before)


@contextmanager
def _full_precision(flags: Any) -> Iterator[None]:
    """PyTorch's older switches, such as `cudnn.flags`, raise once a program has used `fp32_precision`."""
    before, flags.fp32_precision = flags.fp32_precision, "ieee"
    try:
        yield
    finally:
        flags.fp32_precision = "none"  # It then follows the more general settings, as it may have done before.
        if flags.fp32_precision != before:
            flags.fp32_precision = before


class _ExactProducts:
    """These settings are the whole process's, so they hold from the first thread's entry to the last one's exit."""

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        backends: Any = torch.backends
        with self._lock:
            self._inside += 1
            if self._inside > 1:
                return
            for name, value in ("enabled", True), ("benchmark", False), ("deterministic", True):
                self._restore.enter_context(_setting(backends.cudnn, name, value))
            for flags in backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul:
                if flags.fp32_precision not in ("ieee", "none"):
                    self._restore.enter_context(_full_precision(flags))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


_exact_products = _ExactProducts()


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Set aside the caller's modes, so that float32 means float32 and the same run gives the same picture."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False), ExitStack() as more:
        more.enter_context(_exact_products)
        if device.type == "mps":
            more.enter_context(_one_on_mps)
        yield
