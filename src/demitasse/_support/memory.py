"""How much more memory this process can have."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controllers of a line of membership: the mount, and the files of the limit and the use, and the file cache,
# which the system drops before it runs out.
_VERSIONS = {
    "": ("", "memory.max", "memory.current", "(?:in)?active_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
}


def _room_in_groups() -> Iterator[int]:
    """Under each limit of Linux's control groups, such as a container's."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in _VERSIONS:
            mount, limit, used, cache = _VERSIONS[controllers]
            own = Path(group.lstrip("/"))
            for folder in (_GROUPS / mount / part for part in (own, *own.parents)):
                with contextlib.suppress(OSError, ValueError):  # Not mounted here, or without a limit.
                    droppable = re.findall(rf"(?m)^{cache} (\d+)", (folder / "memory.stat").read_text())
                    yield (
                        int((folder / limit).read_text()) - int((folder / used).read_text()) + sum(map(int, droppable))
                    )


def _room_under_ulimit() -> Iterator[int]:
    """Under Linux's limits on one process, which clusters set."""
    if sys.platform == "linux":
        process = psutil.Process()
        for limit, used in (psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"):
            if (most := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                yield max(most - getattr(process.memory_info(), used), 0)


def free_bytes() -> int:
    return min([psutil.virtual_memory().available, *_room_in_groups(), *_room_under_ulimit()])
