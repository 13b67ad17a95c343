"""The language of the CPU kernels: vectors and pointers as Numba types."""
