"""The statistics of planes: of one tile, and of many pieces merged.

They are a tuple: a shift, which is the mean as nearly as the working type holds it; the sums of d = v - shift, d², dy
and dy d; the two extremes; and how many values equal each. The compiler drops those that a kernel does not use.
"""

import triton
import triton.language as tl

from demitasse.backends.triton.elementary import Block

FIELDS = 9


@triton.jit
def _total(v: Block, axis: tl.constexpr) -> Block:
    return tl.sum(v, axis, keep_dims=True)


@triton.jit
def finite_or_zero(v: Block) -> Block:
    return tl.where(tl.abs(v) < float("inf"), v, 0)


@triton.jit
def measure(v: Block, dy: Block, first: Block, inside: Block, n: Block) -> Block:
    """Of the `n` values in each column. From its `first` value, a constant plane's mean is exact."""
    shift = finite_or_zero(first + _total(tl.where(inside, v - first, 0), 0) / n)
    d = tl.where(inside, v - shift, 0)
    low = tl.min(tl.where(inside, v, float("inf")), 0, keep_dims=True)
    high = tl.max(tl.where(inside, v, -float("inf")), 0, keep_dims=True)
    n_low, n_high = _total((inside & (v == low)).to(v.dtype), 0), _total((inside & (v == high)).to(v.dtype), 0)
    return shift, _total(d, 0), _total(d * d, 0), _total(dy, 0), _total(dy * d, 0), low, high, n_low, n_high


@triton.jit
def write(table: Block, size: Block, s: Block, mask: Block, USED: tl.constexpr) -> None:
    """Each field has `size` entries. `USED` has a bit for each one that is kept."""
    for field in tl.static_range(len(s)):
        if (USED >> field) & 1:
            tl.store(table + field * size, s[field], mask)


@triton.jit
def _field(table: Block, size: Block, mask: Block, field: tl.constexpr, USED: tl.constexpr) -> Block:
    return tl.load(table + field * size, mask, 0) if (USED >> field) & 1 else tl.zeros(mask.shape, tl.float32)


@triton.jit
def read(table: Block, size: Block, mask: Block, USED: tl.constexpr) -> Block:
    return (
        _field(table, size, mask, 0, USED), _field(table, size, mask, 1, USED), _field(table, size, mask, 2, USED),
        _field(table, size, mask, 3, USED), _field(table, size, mask, 4, USED), _field(table, size, mask, 5, USED),
        _field(table, size, mask, 6, USED), _field(table, size, mask, 7, USED), _field(table, size, mask, 8, USED),
    )  # fmt: skip


@triton.jit
def _rebase(gap: Block, n: Block, d: Block, d_d: Block, dy: Block, dy_d: Block) -> Block:
    """The sums of d, d² and dy d, once the shift is lower by `gap`."""
    return d + n * gap, d_d + gap * (2 * d + n * gap), dy_d + gap * dy


@triton.jit
def _extreme(best: Block, count: Block, values: Block, counts: Block) -> Block:
    """The least so far, and how many values equal it."""
    least = tl.minimum(best, tl.min(values, 1, keep_dims=True))
    return least, tl.where(best == least, count, 0) + _total(tl.where(values == least, counts, 0), 1)


@triton.jit
def merge(
    parts: Block, whole: Block, planes: Block, pieces: Block, positions: Block, piece_size: Block,
    USED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Merge the statistics of each plane's pieces, in float64."""
    plane = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    base = tl.load(parts + plane * pieces, plane < planes, 0).to(tl.float64)
    zero = tl.zeros((ROWS, 1), tl.float64)
    d, d_d, dy, dy_d, n_low, n_high = zero, zero, zero, zero, zero, zero
    low, minus_high = zero + float("inf"), zero + float("inf")
    for start in range(0, pieces, COLUMNS):
        piece = (start + tl.arange(0, COLUMNS)[None, :]).to(tl.int64)
        inside = (plane < planes) & (piece < pieces)
        s = read(parts + plane * pieces + piece, tl.cast(planes, tl.int64) * pieces, inside, USED)
        n = tl.where(inside, tl.minimum(positions - piece * piece_size, piece_size), 0).to(tl.float64)
        more_d, more_d_d, more_dy_d = _rebase(s[0].to(tl.float64) - base, n, s[1], s[2], s[3], s[4])
        d, d_d, dy_d = d + _total(more_d, 1), d_d + _total(more_d_d, 1), dy_d + _total(more_dy_d, 1)
        dy += _total(s[3].to(tl.float64), 1)
        low, n_low = _extreme(low, n_low, tl.where(inside, s[5].to(tl.float64), float("inf")), s[7].to(tl.float64))
        minus_high, n_high = _extreme(
            minus_high, n_high, tl.where(inside, -s[6].to(tl.float64), float("inf")), s[8].to(tl.float64)
        )
    shift = finite_or_zero(base + d / positions).to(whole.dtype.element_ty).to(tl.float64)
    d, d_d, dy_d = _rebase(base - shift, positions, d, d_d, dy, dy_d)
    merged = shift, d, d_d, dy, dy_d, low, -minus_high, n_low, n_high
    write(whole + plane, tl.cast(planes, tl.int64), merged, plane < planes, USED)
