"""A run's pictures and files."""
