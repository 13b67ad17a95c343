"""The file from which a run goes on: a dict of tensors and plain values, as `torch.save` writes it.

It has `format` and `version`; `run`, which describes the inputs and options; and the fields of `Progress`, where
`state` has those of the optimiser's `State`.
"""

import contextlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from demitasse._support.errors import InputError
from demitasse._support.files import replacing
from demitasse.style.optim.lbfgs import State

_FORMAT, _VERSION = "demitasse-checkpoint", 1
Run = dict[str, str]


@dataclass
class Progress:
    """How far a run has come."""

    budget: float  # The memory that it was planned for.
    scale: int = 0  # Counted from the coarsest.
    steps: int = 0  # At all sizes.
    work: float = 0.0  # In steps at the final size.
    state: State | None = None

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"state": self.state and vars(self.state)}

    @classmethod
    def of(cls, plain: dict[str, Any], device: torch.device) -> "Progress":
        state: dict[str, Any] = {name: v.to(device) if torch.is_tensor(v) else v for name, v in plain["state"].items()}
        return cls(plain["budget"], plain["scale"], plain["steps"], plain["work"], State(**state))


def write(path: Path, run: Run, progress: Progress) -> None:
    had_checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        with replacing(path) as file:
            torch.save({"format": _FORMAT, "version": _VERSION, "run": run} | progress.plain(), file)
    except RuntimeError as error:  # What PyTorch makes of a full disk.
        raise OSError(f"{str(path)!r} cannot be written: {error.__context__ or error}") from None
    finally:
        torch.serialization.set_crc32_options(had_checksums)


def read(path: Path) -> dict[str, Any]:
    return _read(path, is_whole=True)


def run_of(path: Path) -> Run:
    """Without reading the tensors."""
    return _read(path, is_whole=False)["run"]


def _passes_checksums(path: Path) -> bool:
    """`torch.load` does not look at them."""
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is None


def _read(path: Path, is_whole: bool) -> dict[str, Any]:
    with contextlib.suppress(Exception):  # A damaged file can raise nearly anything from an unpickler.
        if not is_whole or _passes_checksums(path):
            plain = torch.load(path, "cpu", weights_only=True, mmap=not is_whole)
            if plain["format"] == _FORMAT and plain["version"] <= _VERSION:
                return plain
    raise InputError(
        f"{str(path)!r} is damaged, or is not a checkpoint that this version can read: delete it to start again"
    )
