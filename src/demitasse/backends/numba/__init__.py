"""CPU kernels, written in Numba on explicit SIMD vectors."""
