"""What the command does meanwhile, when it has the weights to download."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from demitasse.options import StyleOptions

_ROOM = 4e9  # Bytes that must be free, for a second PyTorch beside the run.


def _is_wanted(options: StyleOptions) -> bool:
    from demitasse._support import memory
    from demitasse.style.features import weights

    is_usual = (options.backbone, options.precision, options.max_memory) == ("vgg16", "auto", None)
    return (
        is_usual
        and options.device in (None, "cpu")
        and not weights.cache_file().exists()
        and memory.free_bytes() > _ROOM
    )


@contextmanager
def compiling_meanwhile(options: StyleOptions) -> Iterator[None]:
    """In another process: a thread would take turns with the download, and with the run's own compiling."""
    if not _is_wanted(options):
        yield
        return
    command = sys.executable, "-P", "-m", "demitasse.style.warm_up"
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()
