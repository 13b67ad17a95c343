"""The files of a run: as it goes, a checkpoint, the best picture so far, and frames; and at its end, the picture."""

import errno
import glob
import hashlib
import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from demitasse._support import files, saving
from demitasse._support.errors import InputError
from demitasse.options import FIRST_OBJECTIVE, StyleOptions
from demitasse.style import checkpoint
from demitasse.style.checkpoint import Progress, Run
from demitasse.style.io import settings
from demitasse.style.io.results import Result, Step

_log = logging.getLogger(__name__)
_MOST_SHARE = 0.1  # Of the time, for writing checkpoints.
# The options that change the pixels by rounding at most, or that count through what they name.
INCIDENTAL = {
    "device", "precision", "max_memory", "resume", "checkpoint_every", "save_every", "backbone_weights", "dpi",
    "overwrite", "like", "config",
}  # fmt: skip


def prefix_of(output: Path) -> str:
    """The start of the names of a run's checkpoint and of its picture so far."""
    return f"{output.stem[:50]}.unfinished-"


def _as_text(values: dict[str, Any]) -> Run:
    return {name: repr(value) for name, value in values.items()}


def _checkpoint_of(output: Path, run: Run) -> Path:
    digest = hashlib.sha256(json.dumps([run, output.name], sort_keys=True).encode()).hexdigest()[:8]
    return output.with_name(f"{prefix_of(output)}{digest}.checkpoint")


class RunFiles:
    """Their names hold a digest of the run, so that one with other inputs or options leaves them alone.

    Only the finished picture takes the output's name. Without `replaces`, a name that is taken gets a number.
    """

    def __init__(
        self,
        output: Path,
        run: Run,
        usual: dict[str, Any],
        options: StyleOptions,
        inputs: tuple[Path, ...],
        replaces: bool,
    ) -> None:
        """`usual` has what each option comes to, if `run` leaves it out."""
        self._output, self._replaces = output, replaces
        self._frames = output if replaces else files.free_name(output)
        self._run, self._usual, self._options, self._inputs = run, usual, options, inputs
        self._objective = {name: vars(options)[name] if name in run else usual[name] for name in FIRST_OBJECTIVE}
        self.checkpoint = _checkpoint_of(output, run)
        self.picture = self.checkpoint.with_suffix(output.suffix)
        self._due, self._written = monotonic() + options.checkpoint_every, -math.inf
        self._warned: set[str] = set()

    @contextmanager
    def _or_else(self, consequence: str) -> Iterator[None]:
        """A full disk, or a viewer that holds a file open, is no reason to give up the picture."""
        try:
            yield
        except OSError as error:
            if consequence not in self._warned:
                self._warned.add(consequence)
                warnings.warn(f"{error}; {consequence}", stacklevel=1)

    def _others(self) -> Iterator[tuple[Path, Path, list[str]]]:
        """Newest first, for this output under any ending: each checkpoint, its picture, and how its run differs."""
        endings = {self._output.suffix, *saving.FORMATS, *map(str.upper, saving.FORMATS)}
        beside = self._output.parent.glob(f"{glob.escape(prefix_of(self._output))}????????.checkpoint")
        for path in sorted(beside, key=lambda path: path.stat().st_mtime, reverse=True):
            try:
                other, objective = checkpoint.outline(path)
            except InputError:
                if self._options.resume:
                    raise
                continue
            theirs, ours = _as_text(self._usual | objective) | other, _as_text(self._usual) | self._run
            # An option that both left at its default does not differ, even if the default has changed.
            differing = sorted(
                key for key in (other | self._run).keys() - INCIDENTAL if theirs.get(key) != ours.get(key)
            )
            for ending in endings:  # Long names can share their prefix.
                if _checkpoint_of(self._output.with_suffix(ending), other) == path:
                    yield path, path.with_suffix(ending), differing

    def _take_over(self) -> None:
        """Another run's checkpoint that leads to the same picture; with `resume`, also one of other iterations."""
        if not (others := sorted(self._others(), key=lambda other: (other[2] != [], other[2] != ["iterations"]))):
            return
        path, picture, differing = others[0]
        if not differing or (differing == ["iterations"] and self._options.resume):
            self._delete(picture)
            path.rename(self.checkpoint)
            self._due = 0  # It is to describe this run, as its name now does.
        elif self._options.resume:
            raise InputError(f"cannot resume from {str(path)!r}: that run had another {', '.join(differing)}")
        elif differing == ["iterations"]:
            _log.info(f"Starting afresh. To go on from {path.name!r}, which had other iterations, add --resume")

    def earlier(self) -> dict[str, Any] | None:
        """Where this same run stopped. It is taken even without `resume`: the picture comes out the same.

        Its `objective` has only the options whose defaults were others then.
        """
        if not self.checkpoint.exists():
            self._take_over()
        if not self.checkpoint.exists():
            return None
        found = checkpoint.read(self.checkpoint)
        _log.info(f"Going on from step {found['steps']}, in {self.checkpoint.name!r}")
        former = {name: value for name, value in found["objective"].items() if value != self._objective.get(name)}
        if former:
            _log.info(
                f"It began with other defaults for {', '.join(former)}, and keeps them; delete it to have today's"
            )
        self._objective |= former
        return found | {"objective": former}

    def keep(self, progress: Progress, step: Step) -> Path | None:
        """Gives the picture so far, if it could be written."""
        start, saved = monotonic(), None
        if progress.steps > self._written and (state := progress.state) and state.losses and state.is_whole:
            with self._or_else("the run goes on without a checkpoint"):
                checkpoint.write(self.checkpoint, self._run, self._objective, progress)
                self._written = progress.steps
        with self._or_else("the picture so far is not kept up to date"):
            saved = step.save(self.picture)
        pause = self._options.checkpoint_every
        self._due = monotonic() + (pause and max(pause, (monotonic() - start) / _MOST_SHARE))
        return saved

    def note(self, progress: Progress, step: Step) -> None:
        if self._options.save_every and progress.steps % self._options.save_every == 0:
            frame = self._frames.with_stem(f"{self._frames.stem}-{progress.steps:05}")
            with self._or_else("frames are left out"):
                step.save(settings.name_for(settings.UNFINISHED, frame, self._inputs))
        if monotonic() >= self._due:
            self.keep(progress, step)

    def _save(self, result: Result) -> Path:
        try:
            files.make_folder(self._output.parent)  # It may have been moved away in the meantime.
            return result.save(self._output, self._replaces)
        except OSError as error:
            with suppress(OSError):  # On Windows, a file that a viewer holds open cannot be replaced.
                path = result.save(self._output, replace=False)
                warnings.warn(f"{error}; the picture is saved as {str(path)!r}", stacklevel=1)
                return path
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self.clear()  # The checkpoint may have the picture's room. If that is too little, it is written again.
        return result.save(self._output, self._replaces)

    def finish(self, progress: Progress, last: Step) -> Path:
        """Save the picture, and give its path."""
        try:
            path = self._save(Result.of(last))
        except OSError as error:
            self.keep(progress, last)
            advice = "; once that is mended, the same command finishes at once" if self.checkpoint.exists() else ""
            raise type(error)(f"{error}{advice}") from None
        self.clear()
        return path

    def _delete(self, path: Path) -> None:
        with self._or_else("it can be deleted"):
            path.unlink(missing_ok=True)

    def clear(self) -> None:
        self._written = -math.inf
        self._delete(self.picture)
        self._delete(self.checkpoint)
