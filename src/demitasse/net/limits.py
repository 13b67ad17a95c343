"""How large a model may be. Each limit is checked before the memory is asked for."""

import math

from demitasse._support.errors import InputError

Shape = tuple[int, ...]

PROTOTXT_BYTES = 8 << 20
WEIGHTS_BYTES = 2**31 - 1  # Protobuf's own limit.
BLOB_VALUES = 2**31 - 1  # Caffe's own.
AXES = 32  # Caffe's own.
WEIGHT_VALUES = 2**30  # Of all layers together: as many as a file can hold in float16.


def show(shape: Shape) -> str:
    return "×".join(map(str, shape)) or "a single number"


def check_blob(what: str, shape: Shape) -> None:
    if shape and min(shape) > 0 and math.prod(shape) <= BLOB_VALUES and len(shape) <= AXES:
        return
    if len(shape) > AXES:
        raise InputError(f"{what} has {len(shape)} axes, past the limit of {AXES}")
    if min(shape, default=0) < 0:
        raise InputError(f"{what} has a negative size: {show(shape)}")
    if math.prod(side or 1 for side in shape) > BLOB_VALUES:
        raise InputError(f"{what} would be {show(shape)}, past the limit of {BLOB_VALUES:,} values in a blob")


def check_weights(total: int) -> None:
    if total > WEIGHT_VALUES:
        raise InputError(f"the weights would hold {total:,} values or more, past the limit of {WEIGHT_VALUES:,}")
