"""The kernels of the five layers, in all four float types."""
