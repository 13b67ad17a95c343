"""Caffe's files: prototxt, weights, and their schema."""
