"""Reading and writing files of weights: each layer's name and blobs, and nothing else."""

import contextlib
import io
import math
import mmap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from demitasse._support.errors import InputError
from demitasse._support.extras import need
from demitasse._support.files import replacing
from demitasse.net import limits
from demitasse.net.formats import sources
from demitasse.net.formats.schema import MESSAGES, Message
from demitasse.net.formats.sources import Source

Array = NDArray[np.float32]
_OTHER_FORMATS = {
    **dict.fromkeys((".onnx", ".pt2"), "for that format, save a .caffemodel and run `demitasse convert` on it"),
    **dict.fromkeys((".pt", ".pth", ".safetensors"), "for PyTorch's formats, save the net's state_dict()"),
    **dict.fromkeys((".prototxt", ".h5", ".hdf5", ".npy", ".npz"), "give it the ending .caffemodel"),
}
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


class Stored(NamedTuple):
    name: str
    blobs: list[Array]
    type: str = ""


def to_array(blob: Message) -> Array:
    """The values of a `BlobProto`, or of a blob that was read with its values left as bytes."""
    if blob.DESCRIPTOR.name == "BlobProto":
        blob = MESSAGES["Weights"].Blob.FromString(blob.SerializeToString())
    is_legacy = any(map(blob.HasField, ("num", "channels", "height", "width")))
    shape = (blob.num, blob.channels, blob.height, blob.width) if is_legacy else tuple(blob.shape.dim)
    limits.check_blob("a blob", shape)
    values: NDArray[Any]
    if blob.HasField("raw_data"):
        if blob.raw_data_type not in _RAW_TYPES:
            raise InputError("a blob holds integers")
        values = np.frombuffer(blob.raw_data, _RAW_TYPES[blob.raw_data_type])
    elif blob.data or blob.double_data:
        values = np.frombuffer(b"".join(blob.double_data or blob.data), "<f8" if blob.double_data else "<f4")
    else:  # Values that were written one by one.
        whole = MESSAGES["BlobProto"].FromString(blob.SerializeToString())
        values = np.array(whole.double_data or whole.data)
    if values.size != math.prod(shape):
        raise InputError(f"a blob of {limits.show(shape)} holds {values.size} values")
    return values.astype(np.float32).reshape(shape)


def _parse(file: BinaryIO) -> Message:
    if (size := file.seek(0, io.SEEK_END)) > limits.WEIGHTS_BYTES:
        raise InputError("is past the limit of 2 GiB")
    mapped = (
        file.getbuffer() if isinstance(file, io.BytesIO) else mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    )
    with mapped, memoryview(mapped) as view, contextlib.suppress(DecodeError):
        return MESSAGES["Weights"].FromString(view)
    raise InputError(f"is cut short or damaged, or is not a Caffe model; it has {size:,} bytes")


def _from_protobuf(file: BinaryIO) -> list[Stored]:
    net, found = _parse(file), []
    if not (net.layer or net.layers):
        raise InputError("holds no layers: it is not a Caffe model")
    for layer in [*net.layer, *(old.layer if old.HasField("layer") else old for old in net.layers)]:
        name = layer.name.decode(errors="replace")
        try:
            found.append(Stored(name, [to_array(blob) for blob in layer.blobs]))
        except (ValueError, DecodeError) as error:
            raise InputError(f"is damaged at layer {name!r}: {error}") from None
    return found


def _from_hdf5(file: BinaryIO) -> list[Stored]:
    h5py = need("h5py", "hdf5", "Reading HDF5")
    datasets: dict[str, dict[int, Any]] = {}

    def note(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and path.startswith("data/"):
            layer, _, index = path.removeprefix("data/").rpartition("/")
            if item.external or item.is_virtual:
                raise InputError(f"layer {layer!r} refers to another file")
            datasets.setdefault(layer, {})[int(index)] = item

    try:
        with h5py.File(file) as root:
            root.visititems(note)
            limits.check_weights(sum(item.size for items in datasets.values() for item in items.values()))
            return [
                Stored(name, [np.asarray(items[index], np.float32) for index in sorted(items)])
                for name, items in datasets.items()
            ]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"is cut short or damaged, or is not a Caffe model: {error}") from None


def read(source: Source) -> list[Stored]:
    """The layers that have blobs."""
    name = sources.describe(source, "weights")
    with sources.opened(source, "weights") as file:
        head = file.read(4096)
        if kind := sources.other_kind(head):
            raise InputError(f"{name} {kind}")
        if not sources.is_binary(head):
            raise InputError(f"{name} is text, or cut short: are the prototxt and the weights swapped?")
        try:
            found = _from_hdf5(file) if head.startswith(b"\x89HDF") else _from_protobuf(file)
        except InputError as error:
            raise InputError(f"{name} {error}") from None
    return [layer for layer in found if layer.blobs]


def read_blob(path: Path, role: str) -> Array:
    """A `.binaryproto`."""
    if not path.is_file():
        raise FileNotFoundError(f"{sources.describe(path, role)} does not exist")
    try:
        if path.stat().st_size > limits.WEIGHTS_BYTES:
            raise InputError("it is past the limit of 2 GiB")
        return to_array(MESSAGES["Weights"].Blob.FromString(path.read_bytes()))
    except (ValueError, DecodeError) as error:
        raise InputError(f"{sources.describe(path, role)} is not a binaryproto of a blob: {error}") from None


def _encoded(name: str, blobs: Sequence[Array], kind: str) -> bytes:
    net = MESSAGES["Weights"]()
    layer = net.layer.add(name=name.encode(), type=kind.encode())
    for array in blobs:
        layer.blobs.add(data=[array.astype("<f4").tobytes()], shape={"dim": array.shape})
    return net.SerializeToString()


def write(path: Path, layers: Iterable[Stored]) -> None:
    """A `.caffemodel`, under any name but one that promises another format."""
    if (ending := path.suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"{str(path)!r} would be a .caffemodel under the ending {ending}: {_OTHER_FORMATS[ending]}")
    with replacing(path) as file:
        for layer in layers:  # Messages that follow each other merge.
            file.write(_encoded(*layer))
        if file.tell() > limits.WEIGHTS_BYTES:
            raise InputError(f"{str(path)!r} would be past the format's limit of 2 GiB")
