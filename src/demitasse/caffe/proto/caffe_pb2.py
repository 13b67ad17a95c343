"""The message classes, such as `NetParameter` and `BlobProto`."""

from demitasse.net.formats import schema

DESCRIPTOR = schema.DESCRIPTOR
TRAIN, TEST = 0, 1
globals().update(schema.MESSAGES)
