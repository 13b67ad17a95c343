"""The OpenCL back end's module for each operation, under the operation's name."""

from demitasse.backends.opencl import gram, lrn, rescale, returns, running_sum, tv_loss
from demitasse.backends.opencl.host import describe

__all__ = ["describe", "gram", "lrn", "rescale", "returns", "running_sum", "tv_loss"]
