"""What a run leaves beside its output as it goes: a checkpoint, the best picture so far, and frames."""

import hashlib
import json
import math
import re
from pathlib import Path
from time import monotonic
from typing import Any

from demitasse._support.errors import InputError
from demitasse.options import StyleOptions
from demitasse.style import checkpoint
from demitasse.style.checkpoint import Progress, Run
from demitasse.style.io.results import Step

_MOST_SHARE = 0.1  # Of the time, for writing checkpoints.


class RunFiles:
    """Their names hold a digest of the run, so that one with other inputs or options leaves them alone."""

    def __init__(self, output: Path, run: Run, options: StyleOptions, frames: Path) -> None:
        self._output, self._frames = output, frames
        self._run, self._options = run, options
        self._stem = f"{output.stem[:50]}.unfinished-"
        name = self._stem + hashlib.sha256(json.dumps([run, output.name], sort_keys=True).encode()).hexdigest()[:8]
        self.checkpoint, self.picture = (output.with_name(name + ending) for ending in (".checkpoint", output.suffix))
        self._due, self._written = monotonic() + options.checkpoint_every, -math.inf

    def earlier(self) -> dict[str, Any] | None:
        """Where this same run stopped. It is taken even without `resume`: the picture comes out the same."""
        if self.checkpoint.exists():
            return checkpoint.read(self.checkpoint)
        pattern = re.compile(re.escape(self._stem) + r"\w{8}\.checkpoint")
        beside = self._output.parent.iterdir() if self._options.resume else ()
        for path in (path for path in beside if pattern.fullmatch(path.name)):
            other = checkpoint.read(path, mapped=True)["run"]
            if differing := sorted(key for key in other | self._run if other.get(key) != self._run.get(key)):
                raise InputError(f"cannot resume from {str(path)!r}: that run had another {', '.join(differing)}")
        return None

    def keep(self, progress: Progress, step: Step) -> None:
        if progress.steps > self._written:
            start = monotonic()
            checkpoint.write(self.checkpoint, self._run, progress)
            step.save(self.picture)
            pause = self._options.checkpoint_every
            self._due = monotonic() + (pause and max(pause, (monotonic() - start) / _MOST_SHARE))
            self._written = progress.steps

    def note(self, progress: Progress, step: Step) -> None:
        if self._options.save_every and progress.steps % self._options.save_every == 0:
            step.save(self._frames.with_stem(f"{self._frames.stem}-{progress.steps:05}"))
        if monotonic() >= self._due:
            self.keep(progress, step)

    def clear(self) -> None:
        self.picture.unlink(missing_ok=True)
        self.checkpoint.unlink(missing_ok=True)
