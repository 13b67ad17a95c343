"""The pictures of a folder, and the names of those that are painted from them."""

import hashlib
import os
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from demitasse._support import decoding, images, saving
from demitasse._support.errors import MISTAKES, InputError
from demitasse.options import File

TEXTURE = "texture"  # In names, in the place of a photograph's.
_MOST_NAMED = 20
_LONGEST_STEM = 110  # In bytes. Two of them fit into a file's name.
_SIDE_FILES = "thumbs.db", "desktop.ini", ".xmp", ".aae", ".pp3", ".dop"  # Those of systems, and of editors.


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
        if path.name.startswith(".") or path.name.lower().endswith(_SIDE_FILES):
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
    """Files that differ only in their endings keep these, and those of one name get their folders'."""
    names = Counter(path.name.casefold() for path in paths)
    counts = Counter(path.stem.casefold() for path in paths) + names
    folders = {path.parent for path in paths}

    def stem(path: Path) -> str:
        if names[path.name.casefold()] > 1 and len(folders) > 1:
            return f"{path.resolve().parent.name}-{path.stem}"
        return path.name if counts[path.stem.casefold()] > 1 else path.stem

    return {path: stem(path) for path in paths}


def _tag(*parts: str | Path) -> str:
    return hashlib.sha256(b"/".join(map(os.fsencode, parts))).hexdigest()[:6]


def shortened(stem: str) -> str:
    """The end stays, which is often a number."""
    return stem if len(os.fsencode(stem)) <= _LONGEST_STEM else f"{stem[:14]}-{_tag(stem)}-{stem[-11:]}"


def joined(pairs: Sequence[tuple[Path | None, Path]], stem_of: Mapping[Path, str]) -> list[str]:
    """PHOTOGRAPH_PAINTING. Those that would be alike get a tag of their files, which does not depend on the order."""
    names = ["_".join(shortened(stem_of[path]) if path else TEXTURE for path in pair) for pair in pairs]
    counts = Counter(map(str.casefold, names))
    return [
        name if counts[name.casefold()] == 1 else f"{name}-{_tag(photo or '', painting)}"
        for name, (photo, painting) in zip(names, pairs, strict=True)
    ]
