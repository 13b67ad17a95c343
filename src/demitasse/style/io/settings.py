"""The settings that a picture carries, as JSON in its XMP. They hold no path, and nothing that names a person.

The JSON has `format` and `version`, and the fields of `Settings`.
"""

import dataclasses
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demitasse._support import decoding, files, metadata
from demitasse._support.errors import MISTAKES, InputError
from demitasse._support.version import VERSION
from demitasse.options import BACKBONES, StyleOptions, as_list

FINISHED, UNFINISHED, SHEET = "picture", "unfinished", "sheet"
_FORMAT, _FORMAT_VERSION = "demitasse-settings", 1
# Those that name files, or only say how a run is managed.
_UNRECORDED = "mask protect backbone_weights like config device resume checkpoint_every save_every overwrite"
RECORDED = [field.name for field in dataclasses.fields(StyleOptions) if field.name not in _UNRECORDED.split()]


class NewerSettings(InputError):
    pass


@dataclass(frozen=True)
class Settings:
    options: dict[str, Any]  # Defaults too, which may change. A backbone or a start that is a file is left out.
    chosen: list[str]  # The options that were not at their defaults.
    inputs: dict[str, list[str]]  # Digests, for `content`, `style`, `mask`, `protect`, `init` and `backbone`.
    device: str
    pixels: str | None = None  # A digest of the photograph as it was painted, which outlives a change of its tags.
    kind: str = UNFINISHED
    demitasse: str = VERSION

    @classmethod
    def of(
        cls, options: StyleOptions, implied: dict[str, Any], inputs: dict[str, list[str]], device: str
    ) -> "Settings":
        """`implied` has what the defaults that leave the choice to the run come to."""
        values, usual = {name: getattr(options, name) for name in RECORDED}, StyleOptions()
        values["blend"] = options.blend if len(set(as_list(options.blend))) > 1 else None
        values["max_memory"] = options.max_memory and str(options.max_memory)
        if options.has_start_picture:
            del values["init"]
        if options.backbone not in BACKBONES or options.backbone_weights:
            del values["backbone"]
        values |= {name: value for name, value in implied.items() if values[name] == getattr(usual, name)}
        chosen = [name for name, value in values.items() if value != implied.get(name, getattr(usual, name))]
        return cls(values, chosen, {role: own for role, own in inputs.items() if own}, device)

    def text(self) -> str:
        return json.dumps({"format": _FORMAT, "version": _FORMAT_VERSION} | vars(self), separators=(",", ":"))

    def differences(self, other: "Settings") -> list[str]:
        """The inputs and options that differ. Another version's defaults, and another memory limit, do not count."""
        chosen = [name for name in dict.fromkeys(self.chosen + other.chosen) if name != "max_memory"]
        options = [name for name in chosen if _rounded(self.options.get(name)) != _rounded(other.options.get(name))]
        inputs = [role for role in self.inputs | other.inputs if self.inputs.get(role) != other.inputs.get(role)]
        return list(dict.fromkeys(inputs + options))


def _rounded(value: Any) -> Any:
    """Shares that are scaled to add up to 1 once more can move in their last digit."""
    return json.loads(json.dumps(value), parse_float=lambda digits: float(f"{float(digits):.12g}"))


def _parsed(text: str, name: str) -> Settings:
    try:
        plain = json.loads(text)
    except (ValueError, RecursionError):
        plain = None
    match plain:
        case {"version": int(version)} if version > _FORMAT_VERSION:
            raise NewerSettings(f"{name} has the settings of a newer demitasse: upgrade to read them")
        case {
            "options": dict(options),
            "chosen": list(chosen),
            "inputs": dict(inputs),
            "device": str(device),
            "pixels": str() | None as pixels,
            "kind": str(kind),
            "demitasse": str(release),
        }:
            return Settings(options, list(map(str, chosen)), inputs, device, pixels, kind, release)
    raise InputError(f"{name} has settings that are damaged")


def read(path: Path) -> Settings | None:
    """None for a picture that has none."""
    name = f"the picture {str(path)!r}"
    with decoding.opened(path, name) as image:
        text = metadata.note_in(image)
    return None if text is None else _parsed(text, name)


def require(path: Path) -> Settings:
    if settings := read(path):
        return settings
    raise InputError(
        f"the picture {str(path)!r} has no settings: it is not from demitasse, is from version 0.2.0 or before,"
        " or has lost its metadata since"
    )


def name_for(kind: str, wanted: Path, inputs: Collection[Path]) -> Path:
    """`wanted` if it is free or holds an earlier file of this kind; or else the first such name with a number."""

    def is_usable(path: Path) -> bool:
        try:
            files.check_output(path, [wanted.suffix.lower()], inputs)
            return (earlier := read(path)) is not None and earlier.kind == kind
        except MISTAKES:
            return False

    return next(path for path in files.numbered(wanted) if not os.path.lexists(path) or is_usable(path))
