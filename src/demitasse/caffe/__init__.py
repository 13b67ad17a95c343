"""pycaffe's interface, for running nets and taking their gradients."""

from typing import NoReturn

import torch

from demitasse.caffe import io, proto
from demitasse.caffe.blob import Blob
from demitasse.caffe.classifier import Classifier
from demitasse.caffe.mode import set_device, set_mode_cpu, set_mode_gpu
from demitasse.caffe.net import Net
from demitasse.caffe.proto.caffe_pb2 import TEST, TRAIN
from demitasse.caffe.python_layer import Layer

__all__ = [
    "TEST", "TRAIN", "Blob", "Classifier", "Layer", "Net", "io", "proto",
    "set_device", "set_mode_cpu", "set_mode_gpu", "set_random_seed",
]  # fmt: skip
__version__ = "1.0.0"  # Of the interface.


def set_random_seed(seed: int) -> None:
    torch.manual_seed(seed)


def __getattr__(name: str) -> NoReturn:
    remedy = ": load the net with demitasse.load, and train it with torch.optim" if "solver" in name.lower() else ""
    raise AttributeError(f"caffe.{name} is not supported by demitasse{remedy}")
