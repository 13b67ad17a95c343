"""Caffe's protobuf messages."""

from demitasse.caffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
