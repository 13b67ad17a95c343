"""G = c X Xᵀ and dX = s (dG + dGᵀ) X, by cuBLAS through PyTorch, and so under PyTorch's TF32 setting."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from demitasse.backends.geometry import Matrices, ceil_div, matrices, power_of_two
from demitasse.backends.plan import Buffer, Launch, Plan
from demitasse.backends.spec import Spec
from demitasse.backends.triton import host
from demitasse.backends.triton.elementary import Block, number
from demitasse.backends.triton.launch import launcher, types_for

_PART = 512  # Positions in one product, at least.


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


def _symmetriser(y: Spec, scale: float) -> Launch:
    n = y.shape[-1]
    rows, columns = y.size // n, min(power_of_two(n), 32)
    sizes = {"rows": rows, "n": n, "ROWS": 1024 // columns, "COLUMNS": columns}
    programs = ceil_div(rows, sizes["ROWS"]) * ceil_div(n, columns)
    return launcher(_symmetrise, programs, 4, scale=scale, **sizes, **types_for(y))


def _view(x: Tensor, shape: Matrices) -> Tensor:
    m, n, k, channels_last = shape
    return x.as_strided((m, n, k), (n * k, 1, n) if channels_last else (n * k, k, 1))


def _products(rows: Tensor) -> Tensor:
    if rows.dtype.itemsize == 2 and host.multiplies(rows.dtype, rows.device):
        return torch.bmm(rows, rows.mT, out_dtype=torch.float32)
    rows = rows.float() if rows.dtype.itemsize == 2 else rows
    return torch.bmm(rows, rows.mT)


def _gram(rows: Tensor) -> Tensor:
    """Long rows go in parts, which fill the device when the result is small, and keep the sums accurate."""
    m, n, k = rows.shape
    part = max(_PART, power_of_two(8 * n))
    if k < 2 * part:
        return _products(rows)
    whole = k // part * part
    parts = rows[..., :whole].unflatten(2, (-1, part)).transpose(1, 2)  # (M, parts, N, part)
    # A batch has one stride, so the shorter of the two axes is a loop.
    if m <= parts.shape[1]:
        sums = [_products(matrix).sum(0, keepdim=True) for matrix in parts]
        total = sums[0] if m == 1 else torch.cat(sums)
    else:
        total = torch.stack([_products(each) for each in parts.unbind(1)]).sum(0)
    return total if whole == k else total.add_(_products(rows[..., whole:]))


def forward(plan: Plan, x: Buffer, y: Buffer, axis: int, scale: float, _: float) -> None:
    shape = matrices(x.spec, axis)
    symmetrise = _symmetriser(y.spec, scale / 2)  # A product can round its halves differently.

    def run(x: Tensor, y: Tensor) -> None:
        with torch.autocast(x.device.type, enabled=False):
            symmetrise(_gram(_view(x, shape)), y)

    plan.add(run, x, y)


def backward(plan: Plan, x: Buffer, dy: Buffer, dx: Buffer, axis: int, _: float, scale: float) -> None:
    shape, symmetrise = matrices(x.spec, axis), _symmetriser(dy.spec, scale)

    def run(x: Tensor, dy: Tensor, dx: Tensor) -> None:
        s = dy.new_empty(shape.m, shape.n, shape.n)
        symmetrise(dy, s)
        result = dx if dx.dtype == s.dtype else torch.empty_like(dx, dtype=s.dtype)
        rows, out = _view(x, shape).to(s.dtype), _view(result, shape)
        if shape.channels_last:
            torch.bmm(rows.mT, s, out=out.mT)
        else:
            torch.bmm(s, rows, out=out)
        if result is not dx:
            dx.copy_(result)

    plan.add(run, x, dy, dx)
