"""CUDA kernels, written in Triton. They use no atomics, so results repeat, and never wait for the device."""
