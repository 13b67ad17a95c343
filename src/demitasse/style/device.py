"""The precision of a run, and the modes of PyTorch in which it runs."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from demitasse import backends
from demitasse.backends.spec import has_gpu_bfloat16
from demitasse.ops.nets.convolution import EMULATED_ON_CPU
from demitasse.options import StyleOptions


def choose_type(options: StyleOptions, device: torch.device) -> torch.dtype:
    """A format that the device lacks gives way to float32. int16 is for the products of the CPU's kernels alone."""
    has_int16 = device.type == "cpu" and backends.choose(torch.empty(0, dtype=torch.float32, device=device)) == "numba"
    if options.precision == "bfloat16":
        return torch.float32 if device.type == "cpu" and torch.bfloat16 in EMULATED_ON_CPU else torch.bfloat16
    if options.precision != "float32" and has_int16:
        from demitasse.backends.numba import host  # Numba is slow to import.

        return torch.int16 if options.precision == "int16" or host.has_quicker_int16() else torch.float32
    return torch.bfloat16 if options.precision == "auto" and has_gpu_bfloat16(device) else torch.float32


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

    def __init__(self, precisions: Sequence[Any], switches: Sequence[tuple[Any, str, bool]] = ()) -> None:
        self._precisions, self._switches = precisions, switches
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside > 1:
                return
            for switch in self._switches:
                self._restore.enter_context(_setting(*switch))
            for flags in self._precisions:
                if flags.fp32_precision not in ("ieee", "none"):
                    self._restore.enter_context(_full_precision(flags))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


_backends: Any = torch.backends
_cudnn = _backends.cudnn
_MODES: dict[str, AbstractContextManager[Any]] = {
    "cpu": _ExactProducts([_backends.mkldnn.conv, _backends.mkldnn.matmul]),
    "cuda": _ExactProducts(
        [_cudnn.conv, _backends.cuda.matmul],
        [(_cudnn, "enabled", True), (_cudnn, "benchmark", False), (_cudnn, "deterministic", True)],
    ),
    "mps": threading.RLock(),  # Two threads on it abort the process.
}


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Set aside the caller's modes, so that float32 means float32 and the same run gives the same picture."""
    own = _MODES.get(device.type, nullcontext())
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False), own:
        yield
