"""What a call costs apart from its kernel: Python's time, memory beyond the result, and starting up."""

import os
import statistics
import subprocess
import sys
import tempfile

import torch

import demitasse as dt
from benchmarks.timing import race

CALLS = {
    "lrn": "dt.lrn(x)",
    "mvn": "dt.mvn(x)",
    "gram": "dt.gram(x)",
    "tv_loss": "dt.tv_loss(x)",
    "data_normalize": "dt.data_normalize(x, ['center', 'stdev'])",
}

_STARTUP = """
from time import perf_counter
start = perf_counter()
import torch
imported = perf_counter()
import demitasse as dt
x = torch.rand(1, 10, 10, 10)
{call}
print((perf_counter() - imported) / (imported - start))
"""

# Linux's own count of resident memory, whose peak is reset once a first call has loaded the kernel. The scratch memory
# that the first call kept is added.
_MEMORY = """
import re, torch, demitasse as dt
def resident(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
x = torch.rand({shape})
{call}
dt.empty_cache()
open("/proc/self/clear_refs", "w").write("5")
before = resident("VmRSS")
y = {call}
from demitasse.backends.numba.runtime.launch import _workspace
print((resident("VmHWM") - before - y.nbytes + _workspace._kept[0]) / x.nbytes)
"""


def _printed(code, **environment):
    return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment))


def measure(layer):
    call, names = CALLS[layer], {"dt": dt, "torch": torch, "x": torch.rand(1, 10, 10, 10)}
    calls = {name: eval(f"lambda: {text}", names) for name, text in (("ours", call), ("relu", "torch.relu(x)"))}
    times = race(calls, always=calls)
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (_printed(_STARTUP.format(call=call), NUMBA_CACHE_DIR=cache) for _ in range(4))
    costs = {"small call": times["ours"], "relu": times["relu"], "cold": cold, "warm": statistics.median(warm)}
    if sys.platform == "linux":
        # Without huge pages, and with every large block mapped afresh, the count is exact to 4 KB.
        exact = {"NUMPY_MADVISE_HUGEPAGE": "0", "MALLOC_MMAP_THRESHOLD_": "65536"}
        shapes = (1, 60, 200, 250), (10, 60, 200, 250)
        costs["memory"] = max(_printed(_MEMORY.format(call=call, shape=shape), **exact) for shape in shapes)
    return costs
