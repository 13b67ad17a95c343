"""The message classes, such as `NetParameter` and `BlobProto`."""

from demitasse.net import schema

DESCRIPTOR = schema.DESCRIPTOR
TRAIN, TEST = 0, 1
globals().update(schema.MESSAGES)
