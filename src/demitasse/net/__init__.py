"""Caffe models: reading their files, their layers, and running them."""
