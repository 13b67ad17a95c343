"""The statistics of planes: of their values, and of parts that are merged.

They are a tuple: the number of values; a shift, which is near their mean; the sums of d = v - shift, d², dy and dy d;
the two extremes; and how many values equal each. The compiler drops those that a kernel does not use. A table of them
has a row for each field.
"""

import triton
import triton.language as tl

from demitasse.backends.triton.elementary import Block, divide

FIELDS = 10


@triton.jit
def _total(v: Block, axis: tl.constexpr) -> Block:
    return tl.sum(v, axis, keep_dims=True)


@triton.jit
def _finite_or_zero(v: Block) -> Block:
    return tl.where(tl.abs(v) < float("inf"), v, 0)


@triton.jit
def _highest(v: Block, present: Block, axis: tl.constexpr) -> Block:
    return tl.max(tl.where(present, v, -float("inf")), axis, keep_dims=True)


@triton.jit
def shift_of(v: Block, first: Block, present: Block, n: Block, GAPS: tl.constexpr) -> Block:
    """The mean of each column's `n` values. As it is measured from one of them, that of equal values is exact."""
    if GAPS:
        first, n = _highest(v, present, 0), _total(present.to(v.dtype), 0)
    return _finite_or_zero(first + _total(tl.where(present, v - first, 0), 0) / n)


@triton.jit
def of_each(v: Block, dy: Block, shift: Block, present: Block) -> Block:
    """The statistics of each value by itself."""
    n, d, dy = present.to(v.dtype), tl.where(present, v - shift, 0), tl.where(present, dy, 0)
    return n, shift, d, d * d, dy, dy * d, tl.where(present, v, float("inf")), tl.where(present, v, -float("inf")), n, n


@triton.jit
def added(a: Block, b: Block) -> Block:
    """Of two sets of values with one shift."""
    low, high = tl.minimum(a[6], b[6]), tl.maximum(a[7], b[7])
    n_low = tl.where(a[6] == low, a[8], 0) + tl.where(b[6] == low, b[8], 0)
    n_high = tl.where(a[7] == high, a[9], 0) + tl.where(b[7] == high, b[9], 0)
    return a[0] + b[0], a[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], low, high, n_low, n_high


@triton.jit
def totals(s: Block, n: Block, axis: tl.constexpr) -> Block:
    """Along an axis on which the shift is one, and that has `n` values in all."""
    _, shift, d, d_d, dy, dy_d, lows, highs, n_low, n_high = s
    low, high = tl.min(lows, axis, keep_dims=True), tl.max(highs, axis, keep_dims=True)
    n_low, n_high = _total(tl.where(lows == low, n_low, 0), axis), _total(tl.where(highs == high, n_high, 0), axis)
    return n, shift, _total(d, axis), _total(d_d, axis), _total(dy, axis), _total(dy_d, axis), low, high, n_low, n_high


@triton.jit
def merged(s: Block, count: Block, gain: Block) -> Block:
    """Of each row's `count` values, from parts whose shifts differ, with each part's dy times its `gain`."""
    n, own, d, d_d, dy, dy_d, low, high, n_low, n_high = s
    base = _highest(own, n > 0, 1)
    shift = _finite_or_zero(base + _total(d + n * (own - base), 1) / count)
    gap = own - shift
    low, high = tl.where(n > 0, low, float("inf")), tl.where(n > 0, high, -float("inf"))
    sums = d + n * gap, d_d + gap * (2 * d + n * gap), dy * gain, (dy_d + gap * dy) * gain
    return totals((n, shift, sums[0], sums[1], sums[2], sums[3], low, high, n_low, n_high), count, 1)


@triton.jit
def deviation(s: Block, eps: Block, variance_eps: Block) -> Block:
    """The mean's offset from the shift, the deviation, and 1 over the spread."""
    offset = s[2] / s[0]
    variance = s[3] / s[0] - offset * offset
    std = tl.sqrt(tl.where(variance < 0, 0, variance) + variance_eps)
    return offset, std, divide(tl.full(std.shape, 1, std.dtype), tl.where(std + eps == 0, 1, std + eps))


@triton.jit
def write(table: Block, size: Block, s: Block, mask: Block, USED: tl.constexpr) -> None:
    """Each field has `size` entries. `USED` has a bit for each one that is kept."""
    for field in tl.static_range(len(s)):
        if (USED >> field) & 1:
            tl.store(table + field * tl.cast(size, tl.int64), s[field], mask)


@triton.jit
def _field(table: Block, size: Block, mask: Block, field: tl.constexpr, USED: tl.constexpr) -> Block:
    if (USED >> field) & 1:
        found = tl.load(table + field * tl.cast(size, tl.int64), mask, 0)
    else:
        found = tl.zeros(mask.shape, table.dtype.element_ty)
    return found


@triton.jit
def read(table: Block, size: Block, mask: Block, USED: tl.constexpr) -> Block:
    return (
        _field(table, size, mask, 0, USED), _field(table, size, mask, 1, USED), _field(table, size, mask, 2, USED),
        _field(table, size, mask, 3, USED), _field(table, size, mask, 4, USED), _field(table, size, mask, 5, USED),
        _field(table, size, mask, 6, USED), _field(table, size, mask, 7, USED), _field(table, size, mask, 8, USED),
        _field(table, size, mask, 9, USED),
    )  # fmt: skip


@triton.jit
def merge(
    parts: Block, fewer: Block, weight: Block, sets: Block, count: Block, pieces: Block, channels: Block,
    WEIGHTED: tl.constexpr, USED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """Merge each `COLUMNS` of a set's `count` parts. With `WEIGHTED`, a channel has so many `pieces` in a row."""
    program, across = tl.program_id(0).to(INDEX), tl.cdiv(count, COLUMNS)
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    part = row * count + column
    s = read(parts + part, tl.cast(sets, INDEX) * count, (row < sets) & (column < count), USED)
    gain = tl.load(weight + part // pieces % channels).to(s[0].dtype) if WEIGHTED else 1
    s = merged(s, _total(s[0], 1), gain)
    write(fewer + row * across + program % across, tl.cast(sets, INDEX) * across, s, row < sets, USED)
