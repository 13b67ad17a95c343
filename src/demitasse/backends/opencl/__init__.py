"""OpenCL kernels, for GPUs that PyTorch does not serve. They take CPU tensors."""
