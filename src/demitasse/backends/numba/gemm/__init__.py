"""The matrix kernel, and the products that are built on it."""
