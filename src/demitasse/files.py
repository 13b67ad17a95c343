"""Writing a file so that it is never seen, or left, half written."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import fsync
from pathlib import Path
from typing import BinaryIO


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
            fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
