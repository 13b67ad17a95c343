"""Compiles a kernel, for given types of argument, into a C function that PyTorch's thread pool can call.

The function reads a *frame* of 8-byte slots: the number of workers, the number of items, the address of the scratch
memory and its size for each worker, the tensors' addresses, and then the other arguments.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import cfunc, types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, models, register_model

from demitasse.backends.numba import host
from demitasse.backends.numba.simd.pointer import PointerType, finish_stores
from demitasse.backends.numba.simd.static import Static

HEADER_SLOTS = 4
_I64 = ir.IntType(64)


class _NameType(types.Type):
    def __init__(self, value: str) -> None:
        self.value = value
        super().__init__(f"name({value})")


register_model(_NameType)(models.OpaqueModel)


# The types of a kernel's arguments, in plain tuples, which are quick to make and to look up. Each is one of: `int`;
# `float`; a `Static`; `(kind, dtype)` for a pointer; or for a tuple, its class and then the forms of its fields.
Form = Any
# The kinds of pointer: to a tensor of the call, also one that is written past the cache; to an array that is bound
# with the other arguments; and into the worker's scratch memory.
TENSOR, STREAMED, BOUND, SCRATCH = "tensor", "streamed", "bound", "scratch"


def _is_group(form: Form) -> bool:
    return type(form) is tuple and isinstance(form[0], type)


def _leaves(form: Form) -> list[Form]:
    """Those that have a slot in the frame."""
    if _is_group(form):
        return [leaf for field in form[1:] for leaf in _leaves(field)]
    return [] if isinstance(form, Static) else [form]


def _is_tensor(leaf: Form) -> bool:
    return isinstance(leaf, tuple) and leaf[0] in (TENSOR, STREAMED)


def _type_of(form: Form, lanes: int) -> types.Type:
    if _is_group(form):
        return types.BaseTuple.from_types([_type_of(field, lanes) for field in form[1:]], form[0])
    match form:
        case Static(str(name)):
            return _NameType(name)
        case Static(value):
            return types.boolean if isinstance(value, bool) else types.int64
        case (kind, dtype):
            return PointerType(str(dtype).removeprefix("torch."), lanes, kind == STREAMED)
    return types.int64 if form is int else types.float64


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info("Compiling kernels for this processor, which later runs will find ready")


def _reader(form: Form, lanes: int) -> Any:
    """An intrinsic that builds the kernel's arguments from a frame, for one worker."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        frame, worker = values
        tensors, others = count(HEADER_SLOTS), count(HEADER_SLOTS + sum(map(_is_tensor, _leaves(form))))

        def slot(index: int) -> ir.Value:
            return builder.load(builder.gep(frame, [_I64(index)]))

        def build(form: Form) -> ir.Value:
            kind = _type_of(form, lanes)
            if _is_group(form):
                return context.make_tuple(builder, kind, [build(field) for field in form[1:]])
            if isinstance(form, Static):
                is_name = isinstance(form.value, str)
                return context.get_dummy_value() if is_name else context.get_constant(kind, form.value)
            value = slot(next(tensors if _is_tensor(form) else others))
            if isinstance(form, tuple) and form[0] == SCRATCH:
                value = builder.add(value, builder.add(slot(2), builder.mul(slot(3), worker)))
            cast = builder.inttoptr if isinstance(kind, PointerType) else builder.bitcast
            return cast(value, context.get_value_type(kind))

        return build(form)

    def typed(typing: Any, frame: Any, worker: Any) -> Any:
        _announce_compiling()  # A kernel from the cache does not come here.
        return _type_of(form, lanes)(frame, worker), emit

    return intrinsic(typed)


_body: Any = None  # Each compiled copy of `_entry` has its own two.
_arguments: Any = None


def _entry(begin: int, end: int, frame: Any) -> None:
    workers, items = frame[0], frame[1]
    for worker in range(begin, end):
        _body(items * worker // workers, items * (worker + 1) // workers, *_arguments(frame, worker))
    finish_stores()


@functools.cache
def _source_digest() -> bytes:
    sources: Iterator[bytes] = (path.read_bytes() for path in sorted(Path(__file__).parent.parent.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).digest()


def _compile(body: Callable[..., None], form: Form, lanes: int) -> Any:
    """The C function `(begin, end, frame)` that runs `body(first, last, *arguments)` for workers `begin` to `end`."""
    entry = FunctionType(_entry.__code__, globals() | {"_body": body, "_arguments": _reader(form, lanes)})
    # Numba's disk cache is keyed by name, and misses a change in a helper. So the name covers all the sources.
    identity = repr((body.__module__, body.__name__, form, lanes, host.FEATURES, host.REGISTER_BYTES)).encode()
    entry.__qualname__ = f"{body.__name__}_{hashlib.sha256(_source_digest() + identity).hexdigest()[:24]}"
    signature = types.void(types.int64, types.int64, types.CPointer(types.int64))
    build = functools.partial(cfunc, signature, error_model="numpy", _nrt=False)
    with contextlib.suppress(Exception):  # A damaged file in the cache can raise nearly anything from an unpickler.
        return build(cache=True)(entry)
    try:
        FunctionCache(entry).flush()
        return build(cache=True)(entry)
    except (RuntimeError, OSError):  # No folder is writable, or the disk is full.
        return build(cache=False)(entry)


class Kernel:
    """`pack_frame` takes the header, the tensors' addresses, and what `pack_others` made of the other arguments."""

    def __init__(self, body: Callable[..., None], form: Form, lanes: int) -> None:
        self._compiled, leaves = _compile(body, form, lanes), _leaves(form)
        self.function = ctypes.c_void_p(self._compiled.address)
        self.call = ctypes.CFUNCTYPE(None)(self._compiled.address)  # Without argument types, which are slow to check.
        others = struct.Struct("".join("d" if leaf is float else "q" for leaf in leaves if not _is_tensor(leaf)))
        self.pack_others = others.pack
        self.pack_frame = struct.Struct(f"{HEADER_SLOTS + sum(map(_is_tensor, leaves))}q{others.size}s").pack


kernel = functools.cache(Kernel)
