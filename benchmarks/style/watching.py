"""Times a run in another process by the lines that it prints."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Run(NamedTuple):
    times: list[float]  # From the start of the process to each evaluation.
    end: float
    memory: int
    last_line: str


def watch(command, environment=None, mark="Iteration"):
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "CUDA_VISIBLE_DEVICES": ""} | (environment or {})
    start, times, lines = time.perf_counter(), [], []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", *map(str, command)], env=environment, **pipes) as process:
        for line in process.stdout:
            times += [time.perf_counter() - start] * (mark in line)
            lines.append(line)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("".join(lines))
    return Run(times, time.perf_counter() - start, usage.ru_maxrss * 1024, lines[-1])
