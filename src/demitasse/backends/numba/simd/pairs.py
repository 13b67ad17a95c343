"""Vectors of int32 whose lanes each hold a *pair* of int16, the first in the low half."""

from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from demitasse.backends.numba import host
from demitasse.backends.numba.simd.pointer import Ptr
from demitasse.backends.numba.simd.vector import Vec, call_llvm, coerce, shuffle

binding.initialize_native_asmparser()
_PMADDWD = {8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}  # By their lanes.


def _portable(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    sixteen = ir.Constant(a.type, [16] * a.type.count)
    low = builder.mul(*(builder.ashr(builder.shl(v, sixteen), sixteen) for v in (a, b)))
    return builder.add(low, builder.mul(*(builder.ashr(v, sixteen) for v in (a, b))))


def _add_dots(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, sums: ir.Value) -> ir.Value:
    lanes = a.type.count
    if not 0 < host.PAIR_LANES <= lanes:
        return builder.add(sums, _portable(builder, a, b))
    if lanes > host.PAIR_LANES:
        halves = (range(i, i + lanes // 2) for i in (0, lanes // 2))
        low, high = (_add_dots(builder, *(shuffle(builder, v, v, half) for v in (a, b, sums))) for half in halves)
        return shuffle(builder, low, high, range(lanes))
    if host.HAS_VNNI:  # By name, as for Intel's processors LLVM would split it into the two below, at half the speed.
        text, kind = ("vpdpwssd", "v") if lanes == 16 else ("{vex} vpdpwssd", "x")
        function = ir.FunctionType(a.type, [a.type] * 3)
        return builder.asm(function, f"{text} $1, $2, $0", f"={kind},{kind},{kind},0", [a, b, sums], side_effect=False)
    shorts = (builder.bitcast(v, ir.VectorType(ir.IntType(16), 2 * lanes)) for v in (a, b))
    return builder.add(sums, call_llvm(builder, _PMADDWD[lanes], a.type, *shorts))


@intrinsic
def holds_pairs(typing: Any, p: Ptr) -> Any:
    """Whether a pointer to factors is to pairs and not to floats, as a constant."""
    return types.boolean(p), lambda *_: ir.IntType(1)(p.stored == "int32")


@intrinsic
def add_dots(typing: Any, a: Vec, b: Vec, sums: Vec) -> Any:
    """`sums + a.first * b.first + a.second * b.second`, which wraps round. An `a` of one lane is broadcast."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        return _add_dots(builder, coerce(context, builder, values[0], a, b), values[1], values[2])

    return sums(a, b, sums), emit
