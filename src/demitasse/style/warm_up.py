"""Compiles the kernels of style transfer into their cache, without any weights: `python -m demitasse.style.warm_up`."""

import gc
import os

import torch

from demitasse.backends.descriptions import RELU, Convolution, Filters, Window
from demitasse.backends.pool import CPU
from demitasse.ops.layers.gram import gram
from demitasse.ops.layers.tv_loss import tv_loss
from demitasse.ops.nets.convolution import convolve
from demitasse.ops.style.rounded_gram import rounded_gram
from demitasse.options import StyleOptions
from demitasse.style.device import choose_type


def compile_kernels() -> None:
    """A run begins with its convolution, so that comes last: a run beside this then finds the others ready."""
    x = torch.ones(1, 64, 64, 64).contiguous(memory_format=torch.channels_last).requires_grad_()
    precision = choose_type(StyleOptions(), CPU)
    (rounded_gram if precision == torch.int16 else gram)(x, alpha=1.0).sum().backward()
    tv_loss(torch.ones(1, 3, 512, 512, requires_grad=True)).backward()
    for dtype in torch.float32, precision:  # The final loss is in float32.
        convolution = Convolution(Window((3, 3), (1, 1), (1, 1)), activation=RELU, in_int16=dtype == torch.int16)
        convolve(x, Filters(torch.ones(64, 64, 3, 3), torch.ones(64)), convolution)


if __name__ == "__main__":
    gc.disable()  # Nearly all that it makes stays.
    if hasattr(os, "nice"):
        os.nice(19)  # The run's threads wait for each other, so all are held up if one must share its core.
    compile_kernels()
