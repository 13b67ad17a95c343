"""A model's file, or its contents in memory; and what it is when it is not what it should be."""

import io
import os
import re
from pathlib import Path
from typing import BinaryIO

from demitasse._support.files import unreadable

Source = str | os.PathLike[str] | bytes

_KINDS = {
    "is empty": rb"\s*\Z",
    "is a Git LFS pointer: fetch the file itself, with `git lfs pull`": rb"version https://git-lfs",
    "is a web page: download the raw file": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)",
    "is a compressed archive: unpack it": rb"PK\x03\x04|\x1f\x8b\x08",
    "is UTF-16 text: save it as UTF-8": rb"\xff\xfe|\xfe\xff",
}


def describe(source: Source, role: str) -> str:
    """How messages name a file."""
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"the {role} must be a path or bytes, got {type(source).__name__}")
    return f"the {role} buffer" if isinstance(source, bytes) else f"the {role} file {os.fspath(source)!r}"


def opened(source: Source, role: str) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        return Path(source).open("rb")
    except OSError as error:
        raise unreadable(Path(source), describe(source, role), error) from None


def other_kind(head: bytes) -> str | None:
    """What a file that starts so is, if it is one of the usual results of a download gone wrong."""
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, head)), None)


def is_binary(head: bytes) -> bool:
    return bool(re.search(rb"[\x00-\x08\x0e-\x19]", head))
