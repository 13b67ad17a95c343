"""Where nets run. As in Caffe, it is a setting of the thread, and holds for nets that exist already."""

import threading

import torch

from demitasse._support.devices import cuda_or_cpu
from demitasse._support.errors import InputError
from demitasse.backends.pool import CPU


class _Mode(threading.local):
    wants_gpu = False
    index = 0
    device = CPU


_mode = _Mode()


def set_mode_cpu() -> None:
    _mode.wants_gpu, _mode.device = False, CPU


def set_mode_gpu() -> None:
    _mode.wants_gpu, _mode.device = True, cuda_or_cpu(_mode.index)


def set_device(index: int) -> None:
    if torch.cuda.is_available() and not 0 <= index < torch.cuda.device_count():
        raise InputError(f"the device must be from 0 to {torch.cuda.device_count() - 1}, got {index}")
    _mode.index = index
    if _mode.wants_gpu and torch.cuda.is_available():
        set_mode_gpu()


def device() -> torch.device:
    return _mode.device
