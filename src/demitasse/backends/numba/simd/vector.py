"""A SIMD vector type for Numba, with its arithmetic.

Operators work lane by lane. A Python number, or a vector of one lane, is broadcast to the other operands. There is no
fast-math: an expression rounds alike wherever it is inlined, and a multiply and add fuse only in `fma`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from demitasse.backends.numba import host

Vec = Any  # A vector, in a kernel's annotations.
Emit = Callable[..., ir.Value]


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks)))


def splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, ir.IntType(32)(0))
    return shuffle(builder, one, one, [0] * lanes)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    function = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}"), values)


def suffix(vector: ir.VectorType) -> str:
    """How the name of an LLVM intrinsic spells a vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def coerce(context: Any, builder: ir.IRBuilder, value: ir.Value, source: types.Type, target: VectorType) -> ir.Value:
    if not isinstance(source, VectorType):
        return splat(builder, context.cast(builder, value, source, target.dtype), target.lanes)
    return value if source.lanes == target.lanes else shuffle(builder, value, value, [0] * target.lanes)


def _common(operands: Sequence[types.Type]) -> VectorType | None:
    vectors = [operand for operand in operands if isinstance(operand, VectorType)]
    if len({vector.dtype for vector in vectors}) != 1:
        return None
    return VectorType(vectors[0].dtype, max(vector.lanes for vector in vectors))


def _lanewise(function: Callable[..., Any], arity: int, floats: Emit, integers: Emit | None, mask: bool) -> None:
    """Teach Numba `function` on vectors; `floats` and `integers` emit its instruction."""

    def result(*operands: types.Type) -> VectorType | None:
        common = _common(operands)
        return VectorType(types.boolean, common.lanes) if common and mask else common

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        common = _common(signature.args)
        assert common
        emit = floats if integers is None or isinstance(common.dtype, types.Float) else integers
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(coerce(context, builder, value, source, common) for value, source in pairs))

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(function)(lambda context: typers[arity - 1])
    for first in range(arity):
        lower_builtin(function, *[types.Number] * first, VectorType, *[types.Any] * (arity - first - 1))(lower)


def _llvm(name: str) -> Emit:
    return lambda builder, *values: call_llvm(builder, f"{name}.{suffix(values[0].type)}", values[0].type, *values)


def _comparison(symbol: str) -> tuple[Emit, Emit]:
    return (
        lambda builder, a, b: builder.fcmp_ordered(symbol, a, b),
        lambda builder, a, b: builder.icmp_signed(symbol, a, b),
    )


def _pick(symbol: str) -> Emit:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _function(arity: int, emit: Emit) -> Callable[..., Vec]:
    def function(*operands: Vec) -> Vec:
        raise NotImplementedError("vectors exist only inside kernels")

    _lanewise(function, arity, emit, None, mask=False)
    return function


_B = ir.IRBuilder
for _name, _floats, _integers in [
    ("add", _B.fadd, _B.add),
    ("sub", _B.fsub, _B.sub),
    ("mul", _B.fmul, _B.mul),
    ("truediv", _B.fdiv, None),
    ("and_", _B.and_, None),
    ("xor", _B.xor, None),
    ("lshift", _B.shl, None),
    ("rshift", _B.ashr, None),
]:
    for _operator in (getattr(operator, _name), getattr(operator, "i" + _name.rstrip("_"))):
        _lanewise(_operator, 2, _floats, _integers, mask=False)
for _name, _symbol in [("lt", "<"), ("le", "<="), ("eq", "=="), ("ge", ">="), ("gt", ">")]:
    _lanewise(getattr(operator, _name), 2, *_comparison(_symbol), mask=True)
_lanewise(operator.neg, 1, _B.fneg, _B.neg, mask=False)
_lanewise(abs, 1, _llvm("fabs"), None, mask=False)

fma = _function(3, _llvm("fmuladd"))
sqrt = _function(1, _llvm("sqrt"))
copysign = _function(2, _llvm("copysign"))
library_pow = _function(2, _llvm("pow"))  # A call to the C library for each lane.
minimum = _function(2, _pick("<"))  # Both give their second operand where either is NaN.
maximum = _function(2, _pick(">"))


def _estimate_rsqrt(builder: ir.IRBuilder, v: ir.Value) -> ir.Value:
    lanes = v.type.count
    if not (host.HAS_AVX and v.type.element == ir.FloatType() and lanes >= 8):
        return builder.fdiv(ir.Constant(v.type, [1.0] * lanes), _llvm("sqrt")(builder, v))
    if lanes == 8:
        return call_llvm(builder, "x86.avx.rsqrt.ps.256", v.type, v)
    low, high = (_estimate_rsqrt(builder, shuffle(builder, v, v, range(i, i + lanes // 2))) for i in (0, lanes // 2))
    return shuffle(builder, low, high, range(lanes))


estimate_rsqrt = _function(1, _estimate_rsqrt)  # 1 / sqrt(v) to 11 bits or more, for normal numbers.


@intrinsic
def keep_rolled(typing: Any) -> Any:
    """Stop LLVM from unrolling the loop that calls this: for a few turns that only adds set-up, and spills."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.none(), emit


@intrinsic
def free_registers(typing: Any) -> Any:
    """Have LLVM put all vectors away, before a loop that needs each of AVX2's registers. It would keep some there."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        if host.REGISTER_BYTES == 32:
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", ",".join(f"~{{ymm{n}}}" for n in range(16)), [], True)

    return types.none(), emit


@intrinsic
def opaque(typing: Any, value: int) -> Any:
    """`value`, hidden from LLVM. It would keep a counter for each offset that follows from a loop's, and spill them."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        return builder.asm(ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), emit


@intrinsic
def where(typing: Any, mask: Vec, a: Vec, b: Vec) -> Any:
    common = _common([a, b])
    assert common
    result = VectorType(common.dtype, max(common.lanes, mask.lanes))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        chosen = (coerce(context, builder, values[i], signature.args[i], result) for i in (1, 2))
        return builder.select(values[0], *chosen)

    return result(mask, a, b), emit


@intrinsic
def full(typing: Any, like: Vec, value: Any) -> Any:
    """A number, or a vector's one lane, in every lane of a vector like `like`."""
    return like(like, value), lambda context, builder, _, values: coerce(context, builder, values[1], value, like)


@intrinsic
def lane_numbers(typing: Any, like: Vec) -> Any:
    """0, 1, 2, ... as int32."""
    result = VectorType(types.int32, like.lanes)
    return result(like), lambda context, *_: ir.Constant(context.get_value_type(result), list(range(like.lanes)))


def _test(symbol: str, bits: int) -> Any:
    @intrinsic
    def test(typing: Any, mask: Vec) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
            packed = ir.IntType(mask.lanes)
            return builder.icmp_signed(symbol, builder.bitcast(values[0], packed), packed(bits))

        return types.boolean(mask), emit

    return test


every, some = _test("==", -1), _test("!=", 0)  # Whether all of a mask's lanes are set, or any.


def resize_floats(builder: ir.IRBuilder, v: ir.Value, element: ir.Type) -> ir.Value:
    if v.type.element == element:
        return v
    convert = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return convert(v, ir.VectorType(element, v.type.count))


@intrinsic
def widen(typing: Any, v: Vec) -> Any:
    """`v` as float64."""
    result = VectorType(types.float64, v.lanes)
    return result(v), lambda context, builder, _, values: resize_floats(builder, values[0], ir.DoubleType())


@intrinsic
def convert(typing: Any, v: Vec, like: Vec) -> Any:
    """Floats or integers as the floats of `like`."""
    result = VectorType(like.dtype, v.lanes)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        target = context.get_value_type(result)
        if isinstance(v.dtype, types.Integer):
            return builder.sitofp(values[0], target)
        return resize_floats(builder, values[0], target.element)

    return result(v, like), emit


@intrinsic
def reinterpret(typing: Any, v: Vec) -> Any:
    """The bits of floats as integers, or of integers as floats."""
    kind = "int" if isinstance(v.dtype, types.Float) else "float"
    result = VectorType(getattr(types, f"{kind}{v.dtype.bitwidth}"), v.lanes)
    return result(v), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(result))


@intrinsic
def flip(typing: Any, v: Vec) -> Any:
    """The lanes in reverse order."""
    return v(v), lambda _, builder, __, values: shuffle(builder, values[0], values[0], range(v.lanes)[::-1])


@intrinsic
def slide(typing: Any, a: Vec, b: Vec, first: Any, period: Any) -> Any:
    """Lane `i` is lane `first + i % period` of `a` and `b` end to end. Quick where both numbers are constants."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        both, result = shuffle(builder, values[0], values[1], range(2 * a.lanes)), values[0]
        for i in map(ir.IntType(64), range(a.lanes)):
            source = builder.add(values[2], builder.urem(i, values[3]))
            result = builder.insert_element(result, builder.extract_element(both, source), i)
        return result

    return a(a, b, types.int64, types.int64), emit


def _halve(builder: ir.IRBuilder, v: ir.Value, lanes: int, combine: Emit) -> ir.Value:
    while (count := v.type.count) > lanes:
        v = combine(builder, *(shuffle(builder, v, v, range(i, i + count // 2)) for i in (0, count // 2)))
    return v


@intrinsic
def four_sums(typing: Any, a: Vec, b: Vec, c: Vec, d: Vec) -> Any:
    """A vector of the sum of each one's lanes."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        def pairs(u: ir.Value, v: ir.Value, lanes: int) -> ir.Value:
            return builder.fadd(*(shuffle(builder, u, v, range(i, 2 * lanes, 2)) for i in (0, 1)))

        quads = [_halve(builder, v, 4, _B.fadd) for v in values]
        if a.lanes == 2:
            return shuffle(builder, pairs(quads[0], quads[1], 2), pairs(quads[2], quads[3], 2), range(4))
        return pairs(pairs(quads[0], quads[1], 4), pairs(quads[2], quads[3], 4), 4)

    return VectorType(a.dtype, 4)(a, b, c, d), emit


def _fold(combine: Emit) -> Any:
    @intrinsic
    def fold(typing: Any, v: Vec, like: Vec) -> Any:
        result = VectorType(v.dtype, like.lanes)
        return result(v, like), lambda _, builder, __, values: _halve(builder, values[0], like.lanes, combine)

    return fold


# fold_sum(v, like) combines the lanes of `v` pairwise, until it has as many as `like`.
fold_sum, fold_min, fold_max = _fold(_B.fadd), _fold(_pick("<")), _fold(_pick(">"))
