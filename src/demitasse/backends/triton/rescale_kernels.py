"""The kernels of a `Rescale`: y = (v - origin) / spread * gain + bias, where v is x or its logarithm.

A *set* is the `pool` planes that share their statistics, and a *part* is a piece of one plane.
"""

import triton
import triton.language as tl

from demitasse.backends.triton import statistics
from demitasse.backends.triton.elementary import Block, divide, load, number
from demitasse.backends.triton.planes import locate, positions_of, unless_ignored
from demitasse.backends.triton.statistics import deviation, read, write

_LAST_USE = tl.constexpr("evict_first")  # Leaves the cache to what is still to be read again.


@triton.jit
def _range(v: Block, dy: Block, s: Block, gain: Block, bias: Block, BACKWARD: tl.constexpr) -> Block:
    _, shift, sum_d, _, sum_dy, sum_dy_d, low, high, n_low, n_high = s
    span = tl.where(sum_d == sum_d, high - low, float("nan"))  # The extremes skip NaN, but the sum does not.
    if BACKWARD:
        a = tl.where(span == 0, 0, gain / span)
        stretch = tl.where(span == 0, 0, a * (sum_dy_d + (shift - low) * sum_dy) / span)
        at_low, at_high = (v == low).to(v.dtype), (v == high).to(v.dtype)
        result = dy * a + at_low * ((stretch - a * sum_dy) / n_low) - at_high * (stretch / n_high)
    else:
        result = divide(v - low, tl.broadcast_to(tl.where(span == 0, 1, span), v.shape)) * gain + bias
    return result


@triton.jit
def _standard(
    v: Block, dy: Block, s: Block, constants: Block,
    CENTER: tl.constexpr, STDEV: tl.constexpr, WEIGHTED: tl.constexpr, BACKWARD: tl.constexpr,
) -> Block:  # fmt: skip
    """With `WEIGHTED`, the sums of dy hold the gains already."""
    origin, gain, bias, eps, variance_eps = constants
    n, shift, sum_dy, sum_dy_d = s[0], s[1], s[4], s[5]
    offset, std, scale = deviation(s, eps, variance_eps)
    a = gain * scale if STDEV else gain
    if BACKWARD:
        of_sums = scale if WEIGHTED else a
        result = dy * a - sum_dy / n * of_sums if CENTER else dy * a
        if STDEV:
            moment = sum_dy_d + (-offset if CENTER else shift - origin) * sum_dy
            result -= (v - shift - offset) * tl.where(std == 0, 0, of_sums * (moment / n * scale) / std)
    else:
        result = (v - shift - offset if CENTER else v - origin) * a + bias
    return result


@triton.jit
def _tile(
    view: Block, tile: Block, EVICT: tl.constexpr,
    LOG: tl.constexpr, GAPS: tl.constexpr, BACKWARD: tl.constexpr, POSITIONS: tl.constexpr, WORK: tl.constexpr,
) -> Block:  # fmt: skip
    """A tile's offsets and which exist; x, v and dy there; and which are no gaps either."""
    x, dy, start, exists, positions, stride = view
    position = positions_of(tile, POSITIONS)
    offset, inside = start + position * stride, exists & (position < positions)
    raw = tl.load(x + offset, inside, 0, eviction_policy=EVICT).to(WORK)
    given = tl.load(dy + offset, inside, 0, eviction_policy=EVICT).to(WORK) if BACKWARD else raw
    v = tl.log(raw) if LOG else raw
    return offset, inside, raw, v, given, inside & (v == v) if GAPS else inside


@triton.jit
def rescale(
    x: Block, dy: Block, out: Block, parts: Block, sets: Block, table: Block, weight: Block, bias: Block,
    planes: Block, positions: Block, stride: Block, channels: Block, steps: Block,
    origin_: tl.float64, gain_: tl.float64, bias_: tl.float64, eps: tl.float64, variance_eps: tl.float64,
    LOG: tl.constexpr, CENTER: tl.constexpr, SPREAD: tl.constexpr, GAPS: tl.constexpr, BACKWARD: tl.constexpr,
    IGNORES: tl.constexpr, CONSTANTS: tl.constexpr, USED: tl.constexpr, PHASE: tl.constexpr, LOOPS: tl.constexpr,
    POOL: tl.constexpr,
    GROUP: tl.constexpr, POSITIONS: tl.constexpr, PLANES: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """`PHASE` is "measure", "apply" or "both"; `CONSTANTS` are "numbers", a "table" or "weights".

    What was measured last is applied first, while the cache still holds it.
    """
    program = tl.num_programs(0) - 1 - tl.program_id(0) if PHASE == "apply" else tl.program_id(0)
    piece, plane, exists, start = locate(program, planes, positions, stride, GROUP, PLANES, INDEX)
    view, first = (x, dy, start, exists, positions, stride), piece * steps
    tiles = tl.minimum(steps, tl.cdiv(positions, POSITIONS) - first)
    WEIGHTED: tl.constexpr = CONSTANTS == "weights" and POOL > 1
    channel = plane % channels
    origin, gain, added = number(origin_, WORK), number(gain_, WORK), number(bias_, WORK)
    if CONSTANTS == "table":
        origin, gain = tl.load(table + channels + channel).to(WORK), tl.load(table + 2 * channels + channel).to(WORK)
        added = tl.load(table + 3 * channels + channel).to(WORK)
    elif CONSTANTS == "weights":
        gain, added = tl.load(weight + channel).to(WORK), tl.load(bias + channel).to(WORK)
    constants = origin, gain, added, number(eps, WORK), number(variance_eps, WORK)

    kept = _tile(view, first, "" if PHASE == "measure" else _LAST_USE, LOG, GAPS, BACKWARD, POSITIONS, WORK)
    if PHASE == "apply":
        s = read(sets + plane // POOL, planes // POOL, exists, USED)
    else:
        _, _, _, v, given, present = kept
        one, left = load(x + start + first * POSITIONS * stride, exists, WORK), positions - first * POSITIONS
        shift = statistics.shift_of(v, tl.log(one) if LOG else one, present, tl.minimum(left, POSITIONS).to(WORK), GAPS)
        s = statistics.of_each(v, given, shift, present)
        if LOOPS:
            for step in tl.range(1, tiles, loop_unroll_factor=2):
                _, _, _, v, given, present = _tile(view, first + step, "", LOG, GAPS, BACKWARD, POSITIONS, WORK)
                s = statistics.added(s, statistics.of_each(v, given, shift, present))
        if GAPS:
            n = tl.sum(s[0], 0, keep_dims=True)
        else:
            n = tl.where(exists, tl.minimum(left, steps * POSITIONS).to(WORK), 0)
        s = statistics.totals(s, n, 0)
        if PHASE == "measure" or (BACKWARD and CONSTANTS == "weights"):
            pieces = tl.cdiv(positions, steps * POSITIONS)
            write(parts + plane * pieces + piece, tl.cast(planes, INDEX) * pieces, s, exists, USED)
        if PHASE == "both" and POOL > 1:
            # Triton 3.6 fails to compile a sum of the constant `n`.
            count = tl.sum(n, 1, keep_dims=True) if GAPS else tl.full((1, 1), positions * POOL, WORK)
            s = statistics.merged(s, count, gain if WEIGHTED else 1)
            if BACKWARD and WEIGHTED:
                write(sets + program + tl.zeros((1, 1), INDEX), planes // POOL, s, None, USED)

    if PHASE != "measure":
        ignored = table, plane, channels
        if LOOPS:
            for step in range(1, tiles):
                tile = _tile(view, first + tiles - step, _LAST_USE, LOG, GAPS, BACKWARD, POSITIONS, WORK)
                _apply(out, tile, s, constants, ignored, LOG, CENTER, SPREAD, GAPS, BACKWARD, IGNORES, WEIGHTED)
        _apply(out, kept, s, constants, ignored, LOG, CENTER, SPREAD, GAPS, BACKWARD, IGNORES, WEIGHTED)


@triton.jit
def _apply(
    out: Block, tile: Block, s: Block, constants: Block, ignored: Block,
    LOG: tl.constexpr, CENTER: tl.constexpr, SPREAD: tl.constexpr, GAPS: tl.constexpr, BACKWARD: tl.constexpr,
    IGNORES: tl.constexpr, WEIGHTED: tl.constexpr,
) -> None:  # fmt: skip
    offset, inside, raw, v, given, present = tile
    if SPREAD == "range":
        result = _range(v, given, s, constants[1], constants[2], BACKWARD)
    else:
        result = _standard(v, given, s, constants, CENTER, SPREAD == "stdev", WEIGHTED, BACKWARD)
    if LOG and BACKWARD:
        result /= raw
    if GAPS and BACKWARD:
        result = tl.where(present, result, 0)
    result = unless_ignored(result, given, ignored[0], ignored[1], ignored[2], IGNORES)
    tl.store(out + offset, result, inside, eviction_policy=_LAST_USE)


@triton.jit
def weight_gradients(
    parts: Block, sets: Block, dweight: Block, dbias: Block, planes: Block, pieces: Block, channels: Block,
    variance_eps: tl.float64, POOL: tl.constexpr, USED: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WORK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """Each row is a channel, and goes through its parts in all the samples."""
    channel = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    by_weight, by_bias, count = (
        tl.zeros((ROWS, COLUMNS), WORK),
        tl.zeros((ROWS, COLUMNS), WORK),
        planes // channels * pieces,
    )
    for start in range(0, count, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        plane, inside = column // pieces * channels + channel, (channel < channels) & (column < count)
        own = read(parts + plane * pieces + column % pieces, tl.cast(planes, INDEX) * pieces, inside, USED)
        s = read(sets + plane // POOL, planes // POOL, inside, USED)
        offset, _, scale = deviation(s, 0, number(variance_eps, WORK))
        by_weight += tl.where(inside, (own[5] + (own[1] - s[1] - offset) * own[4]) * scale, 0)
        by_bias += own[4]
    tl.store(dweight + channel, tl.sum(by_weight, 1, keep_dims=True), channel < channels)
    tl.store(dbias + channel, tl.sum(by_bias, 1, keep_dims=True), channel < channels)
