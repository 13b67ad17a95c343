"""What the Triton back end runs on here."""

import torch
import triton


def describe() -> str:
    if triton.knobs.runtime.interpret:
        return f"CPU tensors, on the interpreter of Triton {triton.__version__}"
    return f"CUDA tensors; Triton {triton.__version__}" + (
        "" if torch.cuda.is_available() else ", but there is no CUDA device"
    )
