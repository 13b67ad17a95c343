"""The private operations that fused nets are made of. Their kernels are for float32 on a CPU."""
