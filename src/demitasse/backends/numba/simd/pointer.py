"""Pointers that read and write vectors.

`p[i]` is the vector that starts at element `i`, and `p + i` is a pointer. 16-bit floats load as float32 and narrow
integers as int32, and a store rounds or cuts to the pointer's type. `load` and `store` take a bound, past which they
touch nothing. A pointer that *streams* writes whole cache lines without first reading them.
"""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from demitasse.backends.numba import host
from demitasse.backends.numba.simd import float16
from demitasse.backends.numba.simd.vector import Vec, VectorType, call_llvm, resize_floats, shuffle, splat, suffix

Ptr = Any  # A pointer, in a kernel's annotations.
_NARROW = "int8", "int16"
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class PointerType(types.Type):
    def __init__(self, stored: str, lanes: int, streams: bool = False) -> None:
        self.stored, self.lanes, self.streams = stored, lanes, streams
        self.is_16_bit = stored in float16.DECODE
        loaded = "float32" if self.is_16_bit else "int32" if stored in _NARROW else stored
        self.vector = VectorType(getattr(types, loaded), lanes)
        super().__init__(f"{stored}x{lanes}{'>' if streams else '*'}")


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: PointerType) -> None:
        element = types.int16 if pointer.is_16_bit else getattr(types, pointer.stored)
        super().__init__(manager, pointer, manager.lookup(element).get_value_type().as_pointer())


def _address(builder: ir.IRBuilder, pointer: PointerType, base: ir.Value, i: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(base, [i]), ir.VectorType(base.type.pointee, pointer.lanes).as_pointer())


def _decode(builder: ir.IRBuilder, pointer: PointerType, raw: ir.Value) -> ir.Value:
    if pointer.stored in _NARROW:
        return builder.sext(raw, ir.VectorType(_I32, raw.type.count))
    return float16.DECODE[pointer.stored](builder, raw) if pointer.is_16_bit else raw


def _encode(builder: ir.IRBuilder, pointer: PointerType, v: ir.Value) -> ir.Value:
    if pointer.stored in (*_NARROW, "int32"):
        return builder.trunc(v, ir.VectorType(ir.IntType(int(pointer.stored[3:])), v.type.count))
    v = resize_floats(builder, v, ir.DoubleType() if pointer.stored == "float64" else ir.FloatType())
    return float16.ENCODE[pointer.stored](builder, v) if pointer.is_16_bit else v


def _put(builder: ir.IRBuilder, pointer: PointerType, raw: ir.Value, address: ir.Value) -> None:
    if not pointer.streams:
        builder.store(raw, address, align=1)
        return
    offset = builder.and_(builder.ptrtoint(address, _I64), _I64(63))
    with builder.if_else(builder.icmp_unsigned("==", offset, _I64(0))) as (aligned, unaligned):
        with aligned:
            builder.store(raw, address, align=64).set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))
            builder.fence("acq_rel", "singlethread")  # No instruction; keeps LLVM from merging the two stores.
        with unaligned:
            builder.store(raw, address, align=1)


def _when_pointer(p: types.Type, result: Any) -> Any:
    return result(p) if isinstance(p, PointerType) else None


type_callable(operator.add)(lambda _: lambda p, i: _when_pointer(p, lambda p: p(p, types.int64)))
type_callable(operator.getitem)(lambda _: lambda p, i: _when_pointer(p, lambda p: p.vector(p, types.int64)))
type_callable(operator.setitem)(lambda _: lambda p, i, v: _when_pointer(p, lambda p: types.none(p, types.int64, v)))


@lower_builtin(operator.add, PointerType, types.int64)
def _offset(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
    return builder.gep(values[0], [values[1]])


@lower_builtin(operator.getitem, PointerType, types.int64)
def _read(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
    pointer = signature.args[0]
    return _decode(builder, pointer, builder.load(_address(builder, pointer, *values), align=1))


@lower_builtin(operator.setitem, PointerType, types.int64, VectorType)
def _write(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
    pointer = signature.args[0]
    _put(builder, pointer, _encode(builder, pointer, values[2]), _address(builder, pointer, *values[:2]))


def _lanes_between(builder: ir.IRBuilder, lanes: int, start: ir.Value, stop: ir.Value) -> ir.Value:
    def bound(value: ir.Value) -> ir.Value:
        clipped = call_llvm(
            builder, "smin.i64", _I64, call_llvm(builder, "smax.i64", _I64, value, _I64(0)), _I64(lanes)
        )
        return splat(builder, builder.trunc(clipped, _I32), lanes)

    numbers = ir.Constant(ir.VectorType(_I32, lanes), list(range(lanes)))
    return builder.and_(
        builder.icmp_signed(">=", numbers, bound(start)), builder.icmp_signed("<", numbers, bound(stop))
    )


def _is_inside(builder: ir.IRBuilder, lanes: int, i: ir.Value, end: ir.Value) -> ir.Value:
    # As unsigned, a negative `i` is past every end.
    limit = call_llvm(builder, "smax.i64", _I64, builder.sub(end, _I64(lanes - 1)), _I64(0))
    return builder.icmp_unsigned("<", i, limit)


@intrinsic
def load(typing: Any, p: Ptr, i: Any, end: Any) -> Any:
    """`p[i]`, with 0 in the lanes outside `[0, end)`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        base, i, end = values
        address = _address(builder, p, base, i)
        raw = address.type.pointee
        with builder.if_else(_is_inside(builder, p.lanes, i, end), likely=True) as (inside, outside):
            with inside:
                whole = builder.load(address, align=1), builder.block
            with outside:
                mask = _lanes_between(builder, p.lanes, builder.neg(i), builder.sub(end, i))
                name = f"masked.load.{suffix(raw)}.p0"
                part = call_llvm(builder, name, raw, address, _I32(1), mask, raw(None)), builder.block
        result = builder.phi(raw)
        result.add_incoming(*whole)
        result.add_incoming(*part)
        return _decode(builder, p, result)

    return p.vector(p, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, p: Ptr, i: Any, v: Vec, end: Any) -> Any:
    """`p[i] = v`, for the lanes inside `[0, end)`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        base, i, v, end = values
        address, raw = _address(builder, p, base, i), _encode(builder, p, v)
        with builder.if_else(_is_inside(builder, p.lanes, i, end), likely=True) as (inside, outside):
            with inside:
                _put(builder, p, raw, address)
            with outside:
                mask = _lanes_between(builder, p.lanes, builder.neg(i), builder.sub(end, i))
                call_llvm(builder, f"masked.store.{suffix(raw.type)}.p0", ir.VoidType(), raw, address, _I32(1), mask)

    return types.none(p, types.int64, v, types.int64), emit


@intrinsic
def prefetch(typing: Any, p: Ptr, i: Any) -> Any:
    """Start bringing `p[i]` into the second-level cache. Any `i` is safe."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        start = builder.bitcast(builder.gep(values[0], [values[1]]), ir.IntType(8).as_pointer())
        for line in range(0, p.lanes * context.get_abi_sizeof(values[0].type.pointee), 64):
            call_llvm(
                builder, "prefetch.p0", ir.VoidType(), builder.gep(start, [_I64(line)]), _I32(0), _I32(2), _I32(1)
            )

    return types.none(p, types.int64), emit


@intrinsic
def finish_stores(typing: Any) -> Any:
    """Streaming stores are weakly ordered: make them visible to other threads."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        if host.IS_X86:
            call_llvm(builder, "x86.sse.sfence", ir.VoidType())

    return types.none(), emit


@intrinsic
def lanes(typing: Any, p: Ptr) -> Any:
    """The number of lanes of a pointer or a vector, as a constant."""
    return types.int64(p), lambda *_: _I64(p.lanes)


@intrinsic
def zeros(typing: Any, p: Ptr) -> Any:
    """A vector of the type that `p` loads."""
    return p.vector(p), lambda context, *_: context.get_value_type(p.vector)(None)


@intrinsic
def single(typing: Any, p: Ptr) -> Any:
    """`p` for vectors of one lane."""
    return PointerType(p.stored, 1)(p), lambda context, builder, _, values: values[0]


@intrinsic
def quad(typing: Any, p: Ptr) -> Any:
    """`p` for vectors of four lanes."""
    return PointerType(p.stored, 4)(p), lambda context, builder, _, values: values[0]


@intrinsic
def halved(typing: Any, p: Ptr) -> Any:
    """`p` for vectors of half its lanes."""
    return PointerType(p.stored, p.lanes // 2)(p), lambda context, builder, _, values: values[0]


@intrinsic
def as_type_of(typing: Any, p: Ptr, other: Ptr) -> Any:
    """The same memory, through a pointer of the other's type."""
    return other(p, other), lambda _, builder, __, values: builder.bitcast(values[0], values[1].type)


def _viewer(stored: str) -> Any:
    @intrinsic
    def view(typing: Any, p: Ptr) -> Any:
        result = PointerType(stored, p.lanes)
        return result(p), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(result))

    return view


as_floats, as_shorts = _viewer("float32"), _viewer("int16")  # The same memory, with as many lanes.


@intrinsic
def four_columns(typing: Any, p: Ptr, pitch: Any, rows: Any) -> Any:
    """Four vectors: lane `r` of vector `j` is element `r * pitch + j`. Lanes from `rows` on repeat the last row."""
    result = types.UniTuple(p.vector, 4)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        base, pitch, rows = values
        four, last = PointerType(p.stored, 4), builder.sub(rows, _I64(1))

        def gather(picks: range) -> ir.Value:
            if len(picks) == 1:
                row = call_llvm(builder, "smin.i64", _I64, _I64(picks[0]), last)
                return builder.load(_address(builder, four, base, builder.mul(row, pitch)), align=1)
            half = len(picks) // 2
            return shuffle(builder, gather(picks[:half]), gather(picks[half:]), range(4 * len(picks)))

        # Each group of four lanes is transposed in place, which needs no shuffle across a register's halves.
        width = max(p.lanes, 4)

        def mix(a: ir.Value, b: ir.Value, *pattern: int) -> ir.Value:
            return shuffle(builder, a, b, [q + i % 4 + i // 4 * width for q in range(0, width, 4) for i in pattern])

        a, b, c, d = (_decode(builder, p, gather(range(j, width, 4))) for j in range(4))
        pairs = [(mix(a, b, *pattern), mix(c, d, *pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [mix(*pair, *pattern) for pair in pairs for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, result, [shuffle(builder, v, v, range(p.lanes)) for v in columns])

    return result(p, types.int64, types.int64), emit


@intrinsic
def located(typing: Any, p: Ptr, address: Any) -> Any:
    """A pointer like `p`, to an address."""
    return p(p, types.int64), lambda _, builder, __, values: builder.inttoptr(values[1], values[0].type)


@intrinsic
def peek(typing: Any, p: Ptr, i: Any) -> Any:
    """The number at `i`."""
    return p.vector.dtype(p, types.int64), lambda _, builder, __, values: builder.load(
        builder.gep(values[0], values[1:])
    )


@intrinsic
def poke(typing: Any, p: Ptr, i: Any, value: Any) -> Any:
    """Write one number."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        builder.store(values[2], builder.gep(values[0], [values[1]]))

    return types.none(p, types.int64, p.vector.dtype), emit
