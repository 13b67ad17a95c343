"""Compiling kernels, and running them on PyTorch's threads."""
