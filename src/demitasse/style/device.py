"""The device and the precision of a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from demitasse._support.devices import usable_device
from demitasse.backends.spec import has_gpu_bfloat16
from demitasse.ops.nets.convolution import EMULATED_ON_CPU
from demitasse.options import StyleOptions


def choose_device(options: StyleOptions) -> torch.device:
    if options.device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    return usable_device(options.device)


def choose_type(options: StyleOptions, device: torch.device) -> torch.dtype:
    if options.precision != "auto":
        dtype = getattr(torch, options.precision)
        return torch.float32 if device.type == "cpu" and dtype in EMULATED_ON_CPU else dtype
    return torch.bfloat16 if has_gpu_bfloat16(device) else torch.float32


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Set aside the caller's modes, so that float32 means float32 and the same run gives the same picture."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False), ExitStack() as gpu:
        if device.type == "cuda":
            gpu.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
        yield
