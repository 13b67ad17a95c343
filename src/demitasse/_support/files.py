"""Writing a file so that it is never seen, or left, half written."""

import itertools
import os
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from demitasse._support.errors import InputError

_PART = ".demitasse-{}.part"


def check_output(path: Path, endings: Collection[str], inputs: Iterable[Path]) -> None:
    """Raise unless `path` has one of the endings, and can be written without replacing one of `inputs`."""
    name = f"the output {str(path)!r}"
    with _naming(path), suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # Finds a loop of links, and a name that the system does not allow.
    folder = path.resolve().parent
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


def unreadable(path: Path, name: str, error: OSError) -> OSError:
    """The system's error in our words. For a folder, Windows says "permission denied"."""
    reason = "is a directory" if path.is_dir() else str(error.strerror).lower()
    return type(error)(f"{name} cannot be opened: {reason}")


def make_folder(path: Path) -> None:
    with _naming(path):
        path.mkdir(parents=True, exist_ok=True)


def free_name(wanted: Path) -> Path:
    """`wanted`, or if that is taken, the same with a number added."""
    return next(path for path in numbered(wanted) if not os.path.lexists(path))


def numbered(wanted: Path) -> Iterator[Path]:
    yield wanted
    yield from (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's errors name no file, or the temporary one."""
    try:
        yield
    except OSError as error:
        if not error.strerror:
            raise
        named = type(error)(f"{str(path)!r} cannot be written: {error.strerror.lower()}")
        named.errno = error.errno
        raise named from error


def _lock(file: BinaryIO) -> bool:
    """Whether it was free. The lock goes when the file is closed, or the process dies."""
    import filelock

    with suppress(OSError):  # Some file systems have no locks.
        return filelock.lock_descriptor(file.fileno(), blocking=False)
    return False


def _sweep(folder: Path) -> None:
    """Delete the temporary files of processes that were killed."""
    for part in folder.glob(_PART.format("*")):
        with suppress(OSError):
            with part.open("r+b") as file:
                # A writer is without its lock for a moment, at the start and at the end.
                is_abandoned = time.time() - part.stat().st_mtime > 1 and _lock(file)
            if is_abandoned:
                part.unlink()


@contextmanager
def _temporary(beside: Path) -> Iterator[Path]:
    _sweep(beside.parent)
    part = beside.with_name(_PART.format(secrets.token_hex(8)))
    try:
        yield part
    finally:
        part.unlink(missing_ok=True)


@contextmanager
def _writing(part: Path) -> Iterator[BinaryIO]:
    with part.open("x+b") as file:
        _lock(file)
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` when the block ends well. A link is written through."""
    target = path.resolve()
    with _naming(path), _temporary(target) as part:
        with _writing(part) as file:
            if target.exists():
                shutil.copymode(target, part)
            yield file
        part.replace(target)


def write_new(wanted: Path, write: Callable[[BinaryIO], None]) -> Path:
    """Write under a free name, replacing nothing. Gives the path."""
    with _naming(wanted), _temporary(wanted) as part:
        with _writing(part) as file:
            write(file)
        for path in numbered(wanted):
            with suppress(FileExistsError):
                _publish(part, path)
                break
    return path


def _publish(part: Path, path: Path) -> None:
    """Raises FileExistsError if the name is taken, also by another process in this same moment."""
    try:
        path.hardlink_to(part)
    except OSError:  # Memory cards and some shares have no links.
        if os.path.lexists(path):
            raise FileExistsError(path) from None
        path.touch(exist_ok=False)
        part.replace(path)
