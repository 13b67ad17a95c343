"""L-BFGS for images."""
