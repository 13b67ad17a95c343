"""The files of a run: as it goes, a checkpoint, the best picture so far, and frames; and at its end, the picture."""

import hashlib
import json
import logging
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from demitasse._support import files, saving
from demitasse._support.errors import InputError
from demitasse.options import StyleOptions
from demitasse.style import checkpoint
from demitasse.style.checkpoint import Progress, Run
from demitasse.style.io import settings
from demitasse.style.io.results import Result, Step

_log = logging.getLogger(__name__)
_MOST_SHARE = 0.1  # Of the time, for writing checkpoints.


def prefix_of(output: Path) -> str:
    """The start of the names of a run's checkpoint and of its picture so far."""
    return f"{output.stem[:50]}.unfinished-"


class RunFiles:
    """Their names hold a digest of the run, so that one with other inputs or options leaves them alone.

    Only the finished picture takes the output's name. Without `replaces`, a name that is taken gets a number.
    """

    def __init__(
        self, output: Path, run: Run, options: StyleOptions, inputs: tuple[Path, ...], replaces: bool = True
    ) -> None:
        self._output, self._replaces = output, replaces
        self._frames = output if replaces else files.free_name(output)
        self._run, self._options, self._inputs = run, options, inputs
        name = (
            prefix_of(output) + hashlib.sha256(json.dumps([run, output.name], sort_keys=True).encode()).hexdigest()[:8]
        )
        self.checkpoint, self.picture = (output.with_name(name + ending) for ending in (".checkpoint", output.suffix))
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

    def _take_over(self) -> None:
        """The checkpoint of a run that differs only in its output's ending or its iterations."""
        pattern = re.compile(re.escape(prefix_of(self._output)) + r"\w{8}\.checkpoint")
        beside = [path for path in self._output.parent.iterdir() if pattern.fullmatch(path.name)]
        refusal = None
        for path in sorted(beside, key=lambda path: path.stat().st_mtime, reverse=True):
            other = checkpoint.run_of(path)
            differing = {key for key in other | self._run if other.get(key) != self._run.get(key)} - {"iterations"}
            if not differing:
                for ending in (*saving.FORMATS, *map(str.upper, saving.FORMATS)):
                    self._delete(path.with_suffix(ending))
                path.rename(self.checkpoint)
                return
            refusal = (
                refusal or f"cannot resume from {str(path)!r}: that run had another {', '.join(sorted(differing))}"
            )
        if refusal:
            raise InputError(refusal)

    def earlier(self) -> dict[str, Any] | None:
        """Where this same run stopped. It is taken even without `resume`: the picture comes out the same."""
        if self._options.resume and not self.checkpoint.exists():
            self._take_over()
        if not self.checkpoint.exists():
            return None
        found = checkpoint.read(self.checkpoint)
        _log.info(f"Going on from step {found['steps']}, in {self.checkpoint.name!r}")
        return found

    def keep(self, progress: Progress, step: Step) -> Path | None:
        """Gives the picture so far, if it could be written."""
        start, saved = monotonic(), None
        if progress.steps > self._written and (state := progress.state) and state.losses and state.is_whole:
            with self._or_else("the run goes on without a checkpoint"):
                checkpoint.write(self.checkpoint, self._run, progress)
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
        self.clear()  # On a full disk, the checkpoint may have the picture's room.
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
