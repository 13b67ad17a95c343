"""Writing a file so that it is never seen, or left, half written."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from demitasse._support.errors import InputError


def check_output(path: Path, endings: Collection[str], inputs: Iterable[Path]) -> None:
    """Raise unless `path` has one of the endings, and can be written without replacing one of `inputs`."""
    name, folder = f"the output {str(path)!r}", path.resolve().parent
    if path.is_dir():
        raise IsADirectoryError(f"{name} is a folder: give a file name")
    if path.suffix.lower() not in endings:
        raise InputError(f"{name} must end in one of {', '.join(endings)}")
    if not folder.is_dir():
        raise FileNotFoundError(f"{name} is in a folder that does not exist")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(f"{name} cannot be written: permission denied")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{name} is one of the inputs: choose another name")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` when the block ends well. A link is written through."""
    path = path.resolve()
    temporary = path.with_name(f".demitasse-{secrets.token_hex(8)}.part")
    try:
        with temporary.open("x+b") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
