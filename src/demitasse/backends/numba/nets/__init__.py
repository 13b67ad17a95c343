"""The other float32 kernels that fused nets are made of."""
