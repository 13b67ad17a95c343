"""G = c X Xᵀ and dX = s (dG + dGᵀ) X.

The forward computes the lower half of G, in parts of the rows that fill the device, and a second launch adds them up.
Tensor cores keep float32's accuracy by taking each float32 operand as the sum of two shorter numbers.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from demitasse.backends.geometry import Matrices, ceil_div, matrices, power_of_two, round_up
from demitasse.backends.plan import Buffer, Plan
from demitasse.backends.triton import host
from demitasse.backends.triton.elementary import Block, number
from demitasse.backends.triton.launch import launcher, types_for

_RUN = tl.constexpr(1024)  # Products in one running sum. Tensor cores round it towards zero.
SIDE = 64
DEPTH = 128
WARPS = 4
STAGES = 3
PROGRAMS = 512
COLUMNS = 128
PRECISION = "tf32x3"


@triton.jit
def _block(x: Block, row: Block, column: Block, n: Block, k: Block, CHANNELS_LAST: tl.constexpr) -> Block:
    """The pointers to some of an (n, k) matrix, and which exist."""
    return x + (column * n + row if CHANNELS_LAST else row * k + column), (row < n) & (column < k)


@triton.jit
def _products(
    x: Block, sums: Block, m: Block, n: Block, k: Block, part: Block, CHANNELS_LAST: tl.constexpr,
    IS_ONE_TILE: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr,
    OPERAND: tl.constexpr, PRECISION: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """`sums` is (parts, m, n, n). Neighbouring programs read the same `part` positions."""
    program, across = tl.program_id(0).to(INDEX), tl.cdiv(n, SIDE)
    top, left, matrix = program // across % across * SIDE, program % across * SIDE, program // (across * across)
    if left <= top:
        x += matrix % m * n * k
        i, j, start = top + tl.arange(0, SIDE)[:, None], left + tl.arange(0, SIDE)[None, :], matrix // m * part
        stop, total = tl.minimum(start + part, k), tl.zeros((SIDE, SIDE), WORK)
        for run in range(start, stop, _RUN):
            products = tl.zeros((SIDE, SIDE), WORK)
            for first in range(run, tl.minimum(run + _RUN, stop), DEPTH):
                position = tl.multiple_of(first, DEPTH) + tl.arange(0, DEPTH)
                pointers, inside = _block(x, i, position[None, :], n, k, CHANNELS_LAST)
                a = tl.load(pointers, inside, 0).to(OPERAND)
                if IS_ONE_TILE:
                    b = tl.trans(a)
                else:
                    pointers, inside = _block(x, j, position[:, None], n, k, CHANNELS_LAST)
                    b = tl.load(pointers, inside, 0).to(OPERAND)
                products = tl.dot(a, b, products, PRECISION, out_dtype=WORK)
            total += products
        tl.store(sums + (matrix * n + i) * n + j, total, (i < n) & (j < n))


@triton.jit
def _add_parts(
    sums: Block, y: Block, size: Block, n: Block, parts: Block, scale: tl.float64,
    PARTS: tl.constexpr, VALUES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """Each sum of the lower half is written to both."""
    offset = tl.program_id(0).to(INDEX) * VALUES + tl.arange(0, VALUES)[None, :]
    i, j = offset // n % n, offset % n
    is_lower, total = (offset < size) & (j <= i), tl.zeros((PARTS, VALUES), WORK)
    for first in range(0, parts, PARTS):
        part = (first + tl.arange(0, PARTS)[:, None]).to(INDEX)
        total += tl.load(sums + part * size + offset, is_lower & (part < parts), 0)
    result = tl.sum(total, 0, keep_dims=True) * number(scale, WORK)
    tl.store(y + offset, result, is_lower)
    tl.store(y + offset + (j - i) * (n - 1), result, is_lower & (j < i))


@triton.jit
def _symmetrise(
    a: Block, out: Block, rows: Block, n: Block, scale: tl.float64,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """scale (A + Aᵀ) for `rows // n` matrices."""
    program, across = tl.program_id(0).to(INDEX), tl.cdiv(n, COLUMNS)
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < n)
    both = tl.load(a + row * n + column, inside) + tl.load(a + (row - row % n + column) * n + row % n, inside)
    tl.store(out + row * n + column, both * number(scale, WORK), inside)


@triton.jit
def _multiply(
    s: Block, x: Block, dx: Block, n: Block, k: Block, CHANNELS_LAST: tl.constexpr,
    SIDE: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
    OPERAND: tl.constexpr, PRECISION: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """dX = S X."""
    program, down, across = tl.program_id(0).to(INDEX), tl.cdiv(n, SIDE), tl.cdiv(k, COLUMNS)
    matrix, i = program // (down * across), program % down * SIDE + tl.arange(0, SIDE)[:, None]
    position = program // down % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((SIDE, COLUMNS), WORK)
    for first in range(0, n, DEPTH):
        j = (first + tl.arange(0, DEPTH)).to(INDEX)
        pointers, inside = _block(s + matrix * n * n, i, j[None, :], n, n, False)
        a = tl.load(pointers, inside, 0)
        pointers, inside = _block(x + matrix * n * k, j[:, None], position, n, k, CHANNELS_LAST)
        b = tl.load(pointers, inside, 0).to(OPERAND)
        if OPERAND == tl.bfloat16:
            total = tl.dot((a - a.to(OPERAND).to(WORK)).to(OPERAND), b, total)
        total = tl.dot(a.to(OPERAND), b, total, PRECISION, out_dtype=WORK)
    pointers, inside = _block(dx + matrix * n * k, i, position, n, k, CHANNELS_LAST)
    tl.store(pointers, total, inside)


def _product_arguments(
    plan: Plan, x: Buffer, largest: Buffer, shape: Matrices, narrow: dict[torch.dtype, Any]
) -> dict[str, Any]:
    """`narrow` has the 16-bit types that are multiplied as they are."""
    types, has_cores = types_for(x.spec, largest.spec.size), host.has_tensor_cores(plan.device)
    operand = narrow.get(x.dtype, types["WORK"]) if has_cores else types["WORK"]
    precision = PRECISION if has_cores and operand == tl.float32 else "ieee"
    sizes = {"n": shape.n, "k": shape.k, "SIDE": min(power_of_two(max(shape.n, 16)), SIDE)}
    return (
        sizes
        | types
        | {"CHANNELS_LAST": shape.channels_last, "OPERAND": operand, "PRECISION": precision, "num_stages": STAGES}
    )


def forward(plan: Plan, x: Buffer, y: Buffer, axis: int, scale: float, _: float) -> None:
    m, n, k, _channels_last = shape = matrices(x.spec, axis)
    across = ceil_div(n, SIDE)
    part = round_up(max(ceil_div(k * m * across * (across + 1) // 2, PROGRAMS), 256), 256)
    parts = ceil_div(k, part)
    sums = plan.temporary(parts * y.spec.size, y.dtype)
    arguments = _product_arguments(plan, x, sums, shape, {torch.bfloat16: tl.bfloat16, torch.float16: tl.float16})
    depth = min(DEPTH // x.dtype.itemsize * SIDE // arguments["SIDE"], 256)
    products = launcher(
        _products, parts * m * across**2, WARPS, m=m, part=part, IS_ONE_TILE=across == 1, DEPTH=depth, **arguments
    )
    plan.add(products, x, sums)
    at_once = min(power_of_two(parts), 64)
    tile = {"PARTS": at_once, "VALUES": max(2048 // at_once // 2, 32)}
    sizes = {"size": y.spec.size, "n": n, "parts": parts}
    plan.add(
        launcher(
            _add_parts, ceil_div(y.spec.size, tile["VALUES"]), 4, scale=scale, **sizes, **tile, **types_for(sums.spec)
        ),
        sums,
        y,
    )


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, axis: int, _: float, scale: float) -> None:
    m, n, k, _channels_last = shape = matrices(x.spec, axis)
    s, columns = plan.new(dy.spec), min(power_of_two(n), 32)
    sizes = {"rows": m * n, "n": n, "ROWS": 1024 // columns, "COLUMNS": columns}
    programs = ceil_div(m * n, sizes["ROWS"]) * ceil_div(n, columns)
    plan.add(launcher(_symmetrise, programs, 4, scale=scale, **sizes, **types_for(s.spec)), dy, s)
    arguments = _product_arguments(
        plan, x, s, shape, {torch.bfloat16: tl.bfloat16}
    )  # S may be outside float16's range.
    programs = m * ceil_div(n, SIDE) * ceil_div(k, COLUMNS)
    plan.add(
        launcher(
            _multiply,
            programs,
            WARPS,
            DEPTH=min(arguments["SIDE"], DEPTH // x.dtype.itemsize),
            COLUMNS=COLUMNS,
            **arguments,
        ),
        s,
        x,
        dx,
    )
