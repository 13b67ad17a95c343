"""Fitting an image into memory, and sharing it among processes."""
