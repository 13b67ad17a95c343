"""The device, the precision and the memory of a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch

from demitasse.devices import usable_device
from demitasse.options import StyleOptions
from demitasse.style.optimiser import HISTORY

_FIXED_BYTES = 600e6
_BYTES_A_PIXEL = 2600 + 24 * HISTORY  # Measured in float32: features, their gradients, and the optimiser's history.
_BYTES_A_STYLE_PIXEL = 1200


def choose_device(options: StyleOptions) -> torch.device:
    if options.device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    return usable_device(options.device)


def choose_type(options: StyleOptions, device: torch.device) -> torch.dtype:
    if options.precision != "auto":
        return getattr(torch, options.precision)
    return (
        torch.bfloat16 if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8 else torch.float32
    )


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Set aside the caller's modes, so that float32 means float32 and the same run gives the same picture."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False), ExitStack() as gpu:
        if device.type == "cuda":
            gpu.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
        yield


def check_memory(options: StyleOptions, device: torch.device, pixels: int, style_pixels: int) -> None:
    """Refuse a run that the system would kill."""
    need = _FIXED_BYTES + max(pixels * _BYTES_A_PIXEL, style_pixels * _BYTES_A_STYLE_PIXEL)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if need > min(free, options.max_bytes):
        limit = f"max_memory is {options.max_memory}" if options.max_bytes < free else f"{free / 1e9:.1f} GB is free"
        raise ValueError(
            f"size {options.size} needs about {need / 1e9:.1f} GB of memory, but {limit}: choose a smaller size"
        )
