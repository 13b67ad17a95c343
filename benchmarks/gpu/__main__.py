"""Tests and times the Triton back end on a CUDA device, within eight minutes: `make gpu-check`.

Compiling takes longest, so the tests, and a first run of each timed case, are spread over processes. Timing then has
the device to itself.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import triton

from benchmarks.gpu import measure, tables
from benchmarks.report import fill

ROOT = Path(__file__).parents[2]
START = time.monotonic()
COMPILED_BY, TIMED_BY = 300, 420  # Seconds from the start.


def _time_left(deadline):
    return max(deadline - (time.monotonic() - START), 0)


def _commands(interpreter):
    """Those that test, and those that compile."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    if interpreter:  # `make test-all` runs the whole table there.
        some = [*pytest, "tests/ops/test_cases.py", "-k", "triton and test_matches and 2x3x9x11", "--shard=0/3"]
        return [some, [*pytest, "tests/backends/on_gpu.py", "--collect-only", "-q"]], []
    # Each process needs a core, and some gigabytes of the device.
    count = max(min(os.cpu_count() // 2, torch.cuda.mem_get_info()[0] // 2**33, 8), 1)
    files = ["tests/ops/test_cases.py", "tests/ops/test_accuracy.py", "tests/ops/test_norms.py"]
    tests = [[*pytest, *files, "-k", "triton", f"--shard={n}/{count}"] for n in range(count)]
    warm = [[sys.executable, "-m", "benchmarks.gpu.measure", str(n), str(count)] for n in range(count)]
    return [*tests, [*pytest, "tests/backends/on_gpu.py"]], warm


def _succeeds(process):
    try:
        return process.wait(_time_left(COMPILED_BY)) == 0
    except subprocess.TimeoutExpired:
        process.kill()
        print("Out of time:", *process.args, file=sys.stderr)
        return False


def _test_and_compile(interpreter):
    environment = os.environ | {
        "OMP_NUM_THREADS": "2",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    tests, warm = (
        [subprocess.Popen(line, cwd=ROOT, env=environment) for line in lines] for lines in _commands(interpreter)
    )
    return all([*map(_succeeds, tests + warm)][: len(tests)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interpreter", action="store_true", help="rehearse on the CPU; the times mean nothing")
    parser.add_argument("--folder", type=Path, help="write gpu.json and gpu.md here, and leave the docs alone")
    options = parser.parse_args()
    if options.interpreter != triton.knobs.runtime.interpret:
        os.environ["TRITON_INTERPRET"] = str(int(options.interpreter))  # Triton reads it when it is imported.
        os.execv(sys.executable, sys.orig_argv)
    if not options.interpreter and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --interpreter rehearses without one")

    device = "cpu" if options.interpreter else "cuda"
    name = "Triton's interpreter" if options.interpreter else torch.cuda.get_device_name()
    data = {"machine": f"{name}; torch {torch.__version__}, triton {triton.__version__}."}
    data |= {"tests passed": _test_and_compile(options.interpreter), "style": measure.time_style(device)}
    jobs = measure.jobs(device)
    data["cases"] = [measure.time_case(*job, device) for job in jobs if _time_left(TIMED_BY)]
    data["untimed"] = len(jobs) - len(data["cases"])

    text = tables.text(data)
    print(text)
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
        (options.folder / "gpu.md").write_text(text + "\n")
    elif not options.interpreter:
        fill("benchmarks.md", gpu=text)
    if options.folder or not options.interpreter:
        ((options.folder or ROOT / "benchmarks/results") / "gpu.json").write_text(json.dumps(data, indent=1) + "\n")
    sys.exit(not data["tests passed"] or any(row["disagrees"] for row in data["cases"]))


if __name__ == "__main__":
    main()
