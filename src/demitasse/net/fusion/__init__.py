"""Running a net's layers as fewer, fused operations."""
