"""Compiles a kernel, for given types of argument, into a C function that PyTorch's thread pool can call.

The function reads a *frame* of 8-byte slots: the number of workers, the number of items, the address of the scratch
memory and its size for each worker, the tensors' addresses, and then the other arguments.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import cfunc, types
from numba.extending import intrinsic, models, register_model

from demitasse.backends.numba import host
from demitasse.backends.numba.memory import PointerType, finish_stores

HEADER_SLOTS = 4
_I64 = ir.IntType(64)


@dataclass(frozen=True)
class Static:
    """An argument that is compiled in. Kernels read an integer's value; a name selects an overload, by type."""

    value: int | str


class _NameType(types.Type):
    def __init__(self, value: str) -> None:
        self.value = value
        super().__init__(f"name({value})")


register_model(_NameType)(models.OpaqueModel)


@dataclass(frozen=True)
class Slot:
    """An argument that is read from the frame."""

    kind: str  # "int", "float", "pointer", or "scratch": an offset into the worker's scratch memory
    index: int
    stored: str = ""
    streams: bool = False


@dataclass(frozen=True)
class Group:
    """A named tuple of arguments."""

    cls: type
    fields: tuple["Form", ...]


Form = Static | Slot | Group


def _type_of(form: Form, lanes: int) -> types.Type:
    match form:
        case Group(cls, fields):
            return types.BaseTuple.from_types([_type_of(field, lanes) for field in fields], cls)
        case Static(str(name)):
            return _NameType(name)
        case Static(value):
            return types.boolean if isinstance(value, bool) else types.int64
        case Slot("int" | "float" as kind):
            return getattr(types, f"{kind}64")
    return PointerType(form.stored, lanes, form.streams)


def _reader(form: Group, lanes: int) -> Any:
    """An intrinsic that builds the kernel's arguments from a frame, for one worker."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        frame, worker = values

        def slot(index: int) -> ir.Value:
            return builder.load(builder.gep(frame, [_I64(index)]))

        def build(form: Form) -> ir.Value:
            kind = _type_of(form, lanes)
            if isinstance(form, Group):
                return context.make_tuple(builder, kind, [build(field) for field in form.fields])
            if isinstance(form, Static):
                return (
                    context.get_dummy_value() if isinstance(form.value, str) else context.get_constant(kind, form.value)
                )
            value = slot(form.index)
            if form.kind == "scratch":
                value = builder.add(value, builder.add(slot(2), builder.mul(slot(3), worker)))
            cast = builder.inttoptr if isinstance(kind, PointerType) else builder.bitcast
            return cast(value, context.get_value_type(kind))

        return build(form)

    return intrinsic(lambda typing, frame, worker: (_type_of(form, lanes)(frame, worker), emit))


_body: Any = None  # Each compiled copy of `_entry` has its own two.
_arguments: Any = None


def _entry(begin: int, end: int, frame: Any) -> None:
    workers, items = frame[0], frame[1]
    for worker in range(begin, end):
        _body(items * worker // workers, items * (worker + 1) // workers, *_arguments(frame, worker))
    finish_stores()


@functools.cache
def _source_digest() -> bytes:
    sources: Iterator[bytes] = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).digest()


@functools.cache
def compile_kernel(body: Callable[..., None], form: Group, lanes: int) -> Any:
    """The C function `(begin, end, frame)` that runs `body(first, last, *arguments)` for workers `begin` to `end`."""
    entry = FunctionType(_entry.__code__, globals() | {"_body": body, "_arguments": _reader(form, lanes)})
    # Numba's disk cache is keyed by name, and misses a change in a helper. So the name covers all the sources.
    identity = repr((body.__module__, body.__name__, form, lanes, host.FEATURES)).encode()
    entry.__qualname__ = f"{body.__name__}_{hashlib.sha256(_source_digest() + identity).hexdigest()[:24]}"
    signature = types.void(types.int64, types.int64, types.CPointer(types.int64))
    build = functools.partial(cfunc, signature, error_model="numpy", _nrt=False)
    try:
        return build(cache=True)(entry)
    except (RuntimeError, OSError):  # No folder is writable, or the disk is full.
        return build(cache=False)(entry)
