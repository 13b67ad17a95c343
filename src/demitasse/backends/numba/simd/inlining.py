"""`inline`, for the functions that kernels are made of.

Numba would optimise each one and make machine code of it, and then again in each of its callers. These only ever run
inside a kernel, so that is left until the kernel is whole, which halves the time to compile it.
"""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload


class _ForLinkingOnly(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Keeps the copy that callers take.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # For which LLVM makes no code.
        super()._finalize_final_module()


class _Pipeline(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _ForLinkingOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_OPTIONS = {"forceinline": True, "error_model": "numpy", "_nrt": False, "pipeline_class": _Pipeline}
inline = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def inline_overload(stub: Callable[..., Any]) -> Any:
    """For a function from the types of the arguments of `stub` to the code for those types."""
    return overload(stub, jit_options=_OPTIONS, strict=False, prefer_literal=True)
