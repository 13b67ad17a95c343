"""The operations: each has a reference in plain PyTorch, and kernels in the back ends."""
