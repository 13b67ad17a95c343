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
PAIR_LANES = 16 if "avx512bw" in _PRESENT else 8 if "avx2" in _PRESENT else 0  # Of a product of pairs of int16.
HAS_VNNI = ("avx512vnni" if PAIR_LANES == 16 else "avxvnni") in _PRESENT  # At that width.


def has_quicker_int16(present: set[str] = _PRESENT) -> bool:
    """Whether its products in int16 are quicker than in float32.

    Without VNNI each needs an addition too, for which only AVX2 has a unit to spare. And AMD's processors, which are
    those with SSE4a, have had a second unit for the products since Zen 3, which brought VAES.
    """
    if present & {"avx512vnni", "avxvnni"}:
        return True
    return "avx2" in present and "avx512f" not in present and ("sse4a" not in present or "vaes" in present)


def describe() -> str:
    return f"CPU tensors; {config.CPU_NAME or get_host_cpu_name()}, {8 * REGISTER_BYTES}-bit vectors"
