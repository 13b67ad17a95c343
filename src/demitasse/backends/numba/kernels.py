"""The CPU back end's module for each operation, under the operation's name; and what else callers need."""

from demitasse.backends.numba.conv import concatenate, convolution
from demitasse.backends.numba.copies import arrangement, copying, crop, shuffle, split
from demitasse.backends.numba.gemm import inner_product
from demitasse.backends.numba.host import describe
from demitasse.backends.numba.layers import gram, lrn, moments, rescale, returns, running_sum, tv_loss
from demitasse.backends.numba.nets import detection, l2_normalize, outliers, pooling, roi_pooling, softmax
from demitasse.backends.numba.runtime.checksum import checksum

__all__ = [
    "arrangement", "checksum", "concatenate", "convolution", "copying", "crop", "describe", "detection", "gram",
    "inner_product", "l2_normalize", "lrn", "moments", "outliers", "pooling", "rescale", "returns", "roi_pooling",
    "running_sum", "shuffle", "softmax", "split", "tv_loss",
]  # fmt: skip
