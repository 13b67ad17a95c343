"""The names of a net's classes, from `--labels`."""

from collections.abc import Collection
from pathlib import Path

from demitasse._support.errors import InputError


def read(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"the labels {str(path)!r} are not UTF-8 text, but perhaps UTF-16 or ANSI: save them as UTF-8")
    return [" ".join(line.split()) for line in text.rstrip().split("\n")] if text.strip() else []


def check_count(path: Path, names: Collection[str], classes: Collection[int]) -> None:
    """`classes` has the number of each blob that is listed. A line too many or too few would shift the names."""
    if classes and len(names) not in classes:
        raise InputError(
            f"the labels {str(path)!r} have {len(names)} lines, but the net has"
            f" {' or '.join(map(str, sorted({*classes})))} classes: give one line for each, with a line for the"
            " background only if the net has such a class"
        )
