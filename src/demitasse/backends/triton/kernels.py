"""The Triton back end's module for each operation, under the operation's name."""

from demitasse.backends.triton import gram, lrn, rescale, returns, running_sum, tv_loss
from demitasse.backends.triton.host import describe, fault

__all__ = ["describe", "fault", "gram", "lrn", "rescale", "returns", "running_sum", "tv_loss"]
