"""On a first run, a second process compiles some of the kernels."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from demitasse._support import memory
from demitasse._support.version import VERSION
from demitasse.options import StyleOptions

_ROOM = 4e9  # Bytes that must be free, for a second PyTorch beside the run.


def _mark_of_a_run() -> Path | None:
    """A file in Numba's cache, if it has one. The kernels cannot be asked until PyTorch is imported, which is late."""
    import numba

    try:
        folder = numba.njit(cache=True)(_mark_of_a_run).stats.cache_path
    except RuntimeError:  # No folder is writable.
        return None
    return Path(folder, f"compiled-{VERSION}-{numba.__version__}-{sys.implementation.cache_tag}")


def _is_wanted(options: StyleOptions) -> bool:
    is_usual = (options.backbone, options.precision, options.max_memory) == ("vgg16", "auto", None)
    return is_usual and options.device in (None, "cpu") and memory.free_bytes() > _ROOM


@contextlib.contextmanager
def compiling_meanwhile(options: StyleOptions) -> Iterator[None]:
    """In another process: a thread would take turns with the download, and with the run's own compiling."""
    mark = _mark_of_a_run() if _is_wanted(options) else None
    if mark is None or mark.exists():
        yield
        return
    command = sys.executable, "-P", "-m", "demitasse.style.warm_up"
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()
    with contextlib.suppress(OSError):
        mark.touch()
