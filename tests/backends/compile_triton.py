"""Compiles the Triton kernels for GPUs that need not be there: `python -m tests.backends.compile_triton DTYPE`.

The back end plans and launches as usual, through Triton's own binding of arguments, but stops short of running.
Prints the name of each kernel that was compiled, with its target.
"""

import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import demitasse as dt
from demitasse import backends
from tests.cases import IMAGENET, WITHIN, case
from tests.oracle import fresh_plans

# Between them, these take every branch of every kernel.
CASES = [
    case("lrn", 2, 7, 5, 9),
    case("lrn", 1, 3, 9, 11, size=5, beta=0.6, **WITHIN),
    case("mvn", 2, 3, 5, 7),
    case("norm", 2, 80, 16, 16, groups=2),
    case("norm", 1, 6, 301, 303, groups=2),
    case("gram", 2, 3, 4, 5),
    case("tv_loss", 2, 3, 9, 11),
    case("tv_loss", 5, 2, 3, 2, beta=1.0, isotropic=False, reduction="none"),
    case("data_normalize", 1, 2, 25013, steps=["log", "range"], ignore_channels=[0], ignore_nan=True),
    case("data_normalize", 2, 3, 4, 5, steps=["center", "stdev"], **IMAGENET),
    case("data_normalize", 1, 3, 9001, steps=["additive"], ignore_nan=True),
    case("data_normalize", 2, 6, 21, steps=["returns"], ignore_nan=True),
]
SHARED_BYTES = {75: 64 * 1024, 86: 99 * 1024, 90: 99 * 1024}  # Hopper has more, but later consumer cards do not.


def compile_for(capability, dtype, cases, layout):
    """The compiled kernels."""
    driver = mock.Mock(
        get_current_target=lambda: GPUTarget("cuda", capability, 32), get_current_device=lambda: capability
    )
    triton.runtime.driver.set_active(driver)
    run, compiled = triton.JITFunction.run, []

    def only_compile(kernel, *arguments, **keywords):
        compiled.append(run(kernel, *arguments, **keywords | {"warmup": True}))

    with (
        mock.patch.object(triton.JITFunction, "run", only_compile),
        mock.patch.object(backends, "_INTERPRETS_TRITON", True),
        fresh_plans(),
    ):
        for each in cases:
            with dt.use_backend("triton"):
                each(each.input(dtype, layout).requires_grad_()).sum().backward()
    return compiled


if __name__ == "__main__":
    for capability, layout in ((75, "channels_last"), (86, "contiguous"), (90, "channels_last")):
        for kernel in compile_for(capability, getattr(torch, sys.argv[1]), CASES, layout):
            assert kernel.asm["cubin"] and "atom." not in kernel.asm["ptx"]
            assert kernel.metadata.shared <= SHARED_BYTES[capability], (kernel.name, kernel.metadata.shared)
            print(f"{kernel.src.fn.fn.__module__.rpartition('.')[2]}.{kernel.name} sm_{kernel.metadata.target.arch}")
