"""The file from which a run goes on: a dict of tensors and plain values, as `torch.save` writes it.

It has `format` and `version`; `run`, which describes the inputs and the options that are not at their defaults;
`objective`, the values of the options that define the loss, whose defaults can change; and the fields of `Progress`,
where `state` has those of the optimiser's `State`. The size of its picture says which size the run is at.
"""

import contextlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from demitasse._support.errors import InputError
from demitasse._support.files import replacing
from demitasse.options import FIRST_OBJECTIVE
from demitasse.style.optim.lbfgs import State

_FORMAT, _VERSION = "demitasse-checkpoint", 3
Run = dict[str, str]


@dataclass
class Progress:
    """How far a run has come."""

    budget: float  # The memory that it was planned for.
    steps: int = 0  # At all sizes.
    work: float = 0.0  # In steps at the final size.
    state: State | None = None
    held: Tensor | None = None  # What a fine size is held to. Without it, a size has all layers.

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"state": self.state and vars(self.state)}

    @classmethod
    def of(cls, plain: dict[str, Any], device: torch.device) -> "Progress":
        state: dict[str, Any] = {name: v.to(device) if torch.is_tensor(v) else v for name, v in plain["state"].items()}
        held = None if plain["held"] is None else plain["held"].to(device)
        return cls(plain["budget"], plain["steps"], plain["work"], State(**state), held)


def write(path: Path, run: Run, objective: dict[str, Any], progress: Progress) -> None:
    had_checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        with replacing(path) as file:
            about = {"format": _FORMAT, "version": _VERSION, "run": run, "objective": objective}
            torch.save(about | progress.plain(), file)
    except RuntimeError as error:  # What PyTorch makes of a full disk.
        raise OSError(f"{str(path)!r} cannot be written: {error.__context__ or error}") from None
    finally:
        torch.serialization.set_crc32_options(had_checksums)


def read(path: Path) -> dict[str, Any]:
    return _read(path, is_whole=True)


def outline(path: Path) -> tuple[Run, dict[str, Any]]:
    """Its run and its objective, without reading the tensors."""
    plain = _read(path, is_whole=False)
    return plain["run"], plain["objective"]


def _migrated(plain: dict[str, Any]) -> dict[str, Any]:
    if plain["version"] == 1:
        plain["objective"] = {name: value for name, value in FIRST_OBJECTIVE.items() if name not in plain["run"]}
    if plain["version"] <= 2:
        plain["held"] = None
    return plain


def _passes_checksums(path: Path) -> bool:
    """`torch.load` does not look at them."""
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is None


def _read(path: Path, is_whole: bool) -> dict[str, Any]:
    with contextlib.suppress(Exception):  # A damaged file can raise nearly anything from an unpickler.
        if not is_whole or _passes_checksums(path):
            plain = torch.load(path, "cpu", weights_only=True, mmap=not is_whole)
            if plain["format"] == _FORMAT and plain["version"] <= _VERSION:
                return _migrated(plain)
    raise InputError(
        f"{str(path)!r} is damaged, or is not a checkpoint that this version can read: delete it to start again"
    )
