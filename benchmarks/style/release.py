"""Runs the command of this version, or of the release that it is compared with."""

import functools
import io
import subprocess
import tarfile
from pathlib import Path

from benchmarks.style.watching import watch

ROOT = Path(__file__).parents[2]
RELEASE, _COMMIT = "0.2.0", "b08056b"


@functools.cache
def _unpacked():
    archive = subprocess.run(["git", "archive", _COMMIT, "src"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := ROOT / "out" / RELEASE, filter="data")
    return folder


def stylize(who, *arguments, **environment):
    source = (_unpacked() if who == RELEASE else ROOT) / "src"
    return watch(("demitasse", "stylize", *arguments), {"PYTHONPATH": str(source)} | environment)
