"""Finding a device that works, and saying why one does not."""

import os
import shutil
import warnings

import torch

from demitasse._support.errors import InputError, reason

_CPU = torch.device("cpu")


def _fault(name: str | torch.device) -> str | None:
    """It runs a kernel: memory can be had also on a GPU that this build of PyTorch has no code for."""
    try:
        torch.ones(1, device=name).add_(1).item()
    except Exception as error:  # Each kind of missing device has its own kind of error.
        return reason(error)
    return None


def usable_device(name: str | torch.device) -> torch.device:
    if fault := _fault(name):
        raise InputError(f"device {str(name)!r} cannot be used: {fault}")
    return torch.device(name)


def warn_of_cpu(why: str) -> None:
    warnings.warn(f"{why}, so this runs on the CPU", stacklevel=2)


def _unseen_gpu() -> str | None:
    """Why PyTorch sees no CUDA device, on a machine with NVIDIA's driver."""
    if not shutil.which("nvidia-smi") or "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    if torch.version.cuda is None:  # As pip's is on Windows.
        return "this build of PyTorch has no CUDA (pytorch.org says how to install one that has)"
    return f"PyTorch finds no GPU with a driver for its CUDA {torch.version.cuda}"


def accelerator() -> torch.device | None:
    """PyTorch's, which has yet to show that it works."""
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None and (why := _unseen_gpu()):
        warn_of_cpu(why)
    return device


def cuda_or_cpu(index: int | None = None) -> torch.device:
    """For a program that asks for a GPU, but is to run without one too."""
    device = torch.device("cuda" if index is None else f"cuda:{index}")
    if not torch.cuda.is_available():
        warn_of_cpu(_unseen_gpu() or "PyTorch sees no CUDA device")
    elif fault := _fault(device):
        warn_of_cpu(f"{device} cannot be used ({fault})")
    else:
        return device
    return _CPU
