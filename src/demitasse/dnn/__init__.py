"""OpenCV's `cv2.dnn` for Caffe models. Other names, such as `blobFromImage` and `NMSBoxes`, are OpenCV's own."""

import os
from typing import Any

from demitasse.dnn.layers import registerLayer, unregisterLayer
from demitasse.dnn.net import Net
from demitasse.net.formats.sources import Source

__all__ = ["Net", "readNet", "readNetFromCaffe", "registerLayer", "unregisterLayer"]
replaced: dict[str, Any] = {}  # OpenCV's own functions, where `install` has put ours.


def _source(given: Any) -> Source | None:
    if given is None or isinstance(given, str | os.PathLike):
        return given or None
    return bytes(memoryview(given)) or None


def readNetFromCaffe(
    prototxt: Any = None, caffeModel: Any = None, *, bufferProto: Any = None, bufferModel: Any = None
) -> Net:
    """Each is a path, or the file's contents as bytes or an array of them."""
    return Net(_source(prototxt) or _source(bufferProto) or b"", _source(caffeModel) or _source(bufferModel))


def readNet(*arguments: Any, **named: Any) -> Any:
    """`(model, config, framework)`, with the files in either order, or `(framework, bufferModel, bufferConfig)`."""
    has_buffers = "bufferModel" in named or any(
        not isinstance(a, str | os.PathLike) for a in arguments[1:2] if a is not None
    )
    names = ("framework", "bufferModel", "bufferConfig") if has_buffers else ("model", "config", "framework")
    given = dict(zip(names, arguments, strict=False)) | named
    is_caffe = str(given.get("framework")).lower() == "caffe"
    if has_buffers and is_caffe:
        return readNetFromCaffe(given.get("bufferConfig"), given["bufferModel"])
    model, config = (os.fspath(given.get(name) or "") for name in ("model", "config"))
    if is_caffe or any(path.lower().endswith((".prototxt", ".caffemodel")) for path in (model, config)):
        is_swapped = model.lower().endswith(".prototxt") or config.lower().endswith(".caffemodel")
        return readNetFromCaffe(model, config) if is_swapped else readNetFromCaffe(config, model)
    return __getattr__("readNet")(*arguments, **named)


def __getattr__(name: str) -> Any:
    if name in replaced:
        return replaced[name]
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import cv2
    except ModuleNotFoundError:
        raise AttributeError(f"dnn.{name} is OpenCV's own: install opencv-python to use it") from None
    return getattr(cv2.dnn, name)
