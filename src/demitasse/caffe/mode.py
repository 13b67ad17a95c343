"""Where nets run. As in Caffe, it is a setting of the thread, and holds for nets that exist already."""

import threading
import warnings

import torch

from demitasse._support.errors import InputError
from demitasse.backends.pool import CPU


class _Mode(threading.local):
    uses_gpu = False
    index = 0


_mode = _Mode()


def set_mode_cpu() -> None:
    _mode.uses_gpu = False


def set_mode_gpu() -> None:
    _mode.uses_gpu = torch.cuda.is_available()
    if not _mode.uses_gpu:
        warnings.warn("PyTorch sees no CUDA device, so nets run on the CPU", stacklevel=2)


def set_device(index: int) -> None:
    if torch.cuda.is_available() and not 0 <= index < torch.cuda.device_count():
        raise InputError(f"the device must be from 0 to {torch.cuda.device_count() - 1}, got {index}")
    _mode.index = index


def device() -> torch.device:
    return torch.device("cuda", _mode.index) if _mode.uses_gpu else CPU
