"""What the processor that Numba compiles for can do."""

import platform

from llvmlite.binding import get_host_cpu_name
from numba.core import config
from numba.core.codegen import get_host_cpu_features

FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_PRESENT = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_AVX = "avx" in _PRESENT
CONVERTS_FLOAT16 = "f16c" in _PRESENT or platform.machine().lower() in ("arm64", "aarch64")
REGISTER_BYTES = 64 if "avx512f" in _PRESENT else 32 if HAS_AVX else 16


def describe() -> str:
    return f"CPU tensors; {config.CPU_NAME or get_host_cpu_name()}, {8 * REGISTER_BYTES}-bit vectors"
