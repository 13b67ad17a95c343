"""What the Triton back end runs on here."""

import torch
import triton

from demitasse._support.errors import reason
from demitasse.backends.spec import has_gpu_bfloat16


@triton.jit
def _nothing(unused: int) -> None:
    pass


def fault(device: torch.device) -> str | None:
    """Why no kernel can run on a CUDA device. Triton builds C code of its own, for which slim containers lack tools."""
    try:
        with torch.cuda.device(device):
            _nothing[(1,)](0, enable_fp_fusion=True)  # Triton 3.9 warns if that is left to its default.
    except Exception as error:  # From the C compiler, from Triton's own or from the driver.
        cause = reason(error)
        return f"Triton cannot build kernels, for which it needs a C compiler and Python.h: {cause}"
    return None


def multiplies(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether cuBLAS takes a 16-bit type."""
    return device.type == "cuda" and (dtype == torch.float16 or has_gpu_bfloat16(device))


def describe() -> str:
    if triton.knobs.runtime.interpret:
        return f"CPU tensors, on the interpreter of Triton {triton.__version__}"
    if not torch.cuda.is_available():
        return f"CUDA tensors; Triton {triton.__version__}, but there is no CUDA device"
    return fault(torch.device("cuda")) or f"CUDA tensors; Triton {triton.__version__}"
