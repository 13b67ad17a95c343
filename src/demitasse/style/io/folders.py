"""The pictures of a folder, and the names of those that are painted from them."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from demitasse._support import decoding, images, saving
from demitasse._support.errors import MISTAKES, InputError
from demitasse.options import File

_MOST_NAMED = 20
_LONGEST_LABEL = 40  # Two of them fit into a file's name.
_SYSTEM_FILES = "thumbs.db", "desktop.ini"


def listed(paths: Sequence[Path]) -> str:
    names = ", ".join(repr(path.name) for path in paths[:_MOST_NAMED])
    return names + (f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else "")


def _is_animation(path: Path) -> bool:
    try:
        return images.header_of(path, "").is_animation
    except MISTAKES:  # It fails in its turn, with the cause.
        return False


def pictures_in(folder: Path, output: Path, other_endings: Collection[str] = ()) -> list[Path]:
    """The still pictures. A warning names all else that is not hidden."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{str(folder)!r} is not a folder")
    if output.exists() and output.samefile(folder):
        raise InputError(f"the output {str(output)!r} must be another folder than that of the pictures")
    endings, found, skipped = decoding.endings() | set(other_endings), [], []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES:
            continue
        if path.suffix.lower() in endings and not path.is_dir() and not _is_animation(path):
            found.append(path)
        elif not (path.is_dir() and output.resolve().is_relative_to(path.resolve())):
            skipped.append(path)
    only = "only still pictures are painted, and no clips, animations, RAW files or subfolders"
    if not found:
        has = f", but only {listed(skipped)}: {only}" if skipped else ""
        raise InputError(f"the folder {str(folder)!r} has no pictures{has}")
    if skipped:
        warnings.warn(f"skipping {listed(skipped)} in {str(folder)!r}: {only}", stacklevel=1)
    return found


def expanded(given: Sequence[File], output: Path, other_endings: Collection[str] = ()) -> list[Path]:
    """Each file once, with the pictures of a folder in its place."""
    groups = (pictures_in(path, output, other_endings) if path.is_dir() else [path] for path in map(Path, given))
    return list(dict.fromkeys(path for group in groups for path in group))


def check_output_folder(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"the output {str(output)!r} is a file, but many pictures need a folder")
    if not output.exists() and output.suffix.lower() in saving.FORMATS:
        raise InputError(
            f"the output {str(output)!r} is named as a picture, but many pictures need a folder:"
            f" give a folder's name, and --format {output.suffix[1:].lower()}"
        )


def ending_of(format: str) -> str:
    if (ending := f".{format.lower().lstrip('.')}") not in saving.FORMATS:
        raise InputError(f"format must be one of {', '.join(name[1:] for name in saving.FORMATS)}, got {format!r}")
    return ending


def stems(paths: Sequence[Path]) -> dict[Path, str]:
    """Files that differ only in their endings keep these."""
    counts = Counter(path.stem.casefold() for path in paths) + Counter(path.name.casefold() for path in paths)
    return {path: path.name if counts[path.stem.casefold()] > 1 else path.stem for path in paths}


def joined(pairs: Sequence[tuple[str, str]]) -> list[str]:
    """A name for each pair of stems. Those that would be alike, on a system that ignores case too, get numbers."""
    names: dict[str, str] = {}
    for first, second in pairs:
        name = wanted = f"{first[:_LONGEST_LABEL]}_{second[:_LONGEST_LABEL]}"
        number = 1
        while name.casefold() in names:
            name = f"{wanted}-{(number := number + 1)}"
        names[name.casefold()] = name
    return list(names.values())
