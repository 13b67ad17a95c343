"""Conversions between float32 vectors and the bits of 16-bit floats, which Numba lacks on a CPU."""

from llvmlite import ir

from demitasse.backends.numba import host

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _as(v: ir.Value, element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, v.type.count)


def _all(v: ir.Value, value: float) -> ir.Value:
    return ir.Constant(v.type, [value] * v.type.count)


def _decode_bfloat16(b: ir.IRBuilder, raw: ir.Value) -> ir.Value:
    bits = b.zext(raw, _as(raw, _I32))
    return b.bitcast(b.shl(bits, _all(bits, 16)), _as(raw, _F32))


def _round_off(b: ir.IRBuilder, bits: ir.Value, count: int) -> ir.Value:
    """`bits >> count`, rounded to the nearest, and to even in a tie."""
    odd = b.and_(b.lshr(bits, _all(bits, count)), _all(bits, 1))
    return b.lshr(b.add(b.add(bits, _all(bits, (1 << count - 1) - 1)), odd), _all(bits, count))


def _encode_bfloat16(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    rounded = _round_off(b, b.bitcast(v, _as(v, _I32)), 16)
    return b.trunc(b.select(b.fcmp_ordered("==", v, v), rounded, _all(rounded, 0x7FC0)), _as(v, _I16))


def _decode_float16(b: ir.IRBuilder, raw: ir.Value) -> ir.Value:
    if host.CONVERTS_FLOAT16:
        return b.fpext(b.bitcast(raw, _as(raw, ir.HalfType())), _as(raw, _F32))
    bits = b.zext(raw, _as(raw, _I32))
    # Moved into place, the number is too small by the difference of the two exponent biases.
    moved = b.bitcast(b.shl(b.and_(bits, _all(bits, 0x7FFF)), _all(bits, 13)), _as(raw, _F32))
    size = b.fmul(moved, _all(moved, 2.0**112))
    special = b.select(b.fcmp_ordered(">=", size, _all(size, 65536.0)), _all(bits, 0x7F800000), _all(bits, 0))
    sign = b.shl(b.and_(bits, _all(bits, 0x8000)), _all(bits, 16))
    return b.bitcast(b.or_(b.or_(b.bitcast(size, bits.type), special), sign), size.type)


def _encode_float16(b: ir.IRBuilder, v: ir.Value) -> ir.Value:
    if host.CONVERTS_FLOAT16:
        return b.bitcast(b.fptrunc(v, _as(v, ir.HalfType())), _as(v, _I16))
    bits = b.bitcast(v, _as(v, _I32))
    size_bits = b.and_(bits, _all(bits, 0x7FFFFFFF))
    size = b.bitcast(size_bits, v.type)
    normal = _round_off(b, b.sub(size_bits, _all(bits, 112 << 23)), 13)
    # The last bit of 0.5 is worth the smallest subnormal, so the sum rounds as needed.
    subnormal = b.sub(b.bitcast(b.fadd(size, _all(v, 0.5)), bits.type), _all(bits, 0x3F000000))
    result = b.select(b.fcmp_ordered("<", size, _all(v, 2.0**-14)), subnormal, normal)
    result = b.select(b.fcmp_ordered(">=", size, _all(v, 65536.0)), _all(bits, 0x7C00), result)
    result = b.select(b.fcmp_ordered("==", v, v), result, _all(bits, 0x7E00))
    return b.trunc(b.or_(result, b.and_(b.lshr(bits, _all(bits, 16)), _all(bits, 0x8000))), _as(v, _I16))


DECODE = {"float16": _decode_float16, "bfloat16": _decode_bfloat16}
ENCODE = {"float16": _encode_float16, "bfloat16": _encode_bfloat16}
