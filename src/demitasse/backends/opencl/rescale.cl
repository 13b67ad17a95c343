// y = (v - origin) / spread * gain + bias, where v is x or its logarithm, and origin and spread may be a plane's own.
//
// `measure` finds the statistics of pieces of planes, `solve` merges them into the coefficients of a set of `pool` planes,
// and `apply` uses those. `whole` does all three, for a CPU's core, whose cache then still holds the set.
// Sums are of d = v - shift, where the shift is near a piece's mean, so that the variance does not cancel.
// A slab is read as rows: one vector if it is contiguous, or else as many whole positions as fit in a vector, at least one.

enum { N, SHIFT, D, D_D, DY, DY_D, LOW, HIGH, N_LOW, N_HIGH, FIELDS };  // A piece's rows of statistics,
enum { ORIGIN, REST, A, B, C, E, TERMS };                               // and a slab's of coefficients.

#if BACKWARD
#define out_t x_t
#define store_out store_x
#else
#define out_t y_t
#define store_out store_y
#endif

// Every kernel takes all of these. `shares` gets each plane's part of the gain's and of the bias's gradient.
#define JOB                                                                                                     \
    global const x_t *x, global const y_t *dy, global const real *gains, global const real *biases,             \
    global const real *origins, global const real *ignored, global real *table, global real *coefficients,      \
    global real *shares, global out_t *out, index channels, index slabs, index length, index stride, index pool, \
    index row, index pieces, index piece_rows, index logs, index centers, index divides, index ignores,         \
    index has_shares, real eps, real variance_eps
#define SAME_JOB                                                                                                \
    x, dy, gains, biases, origins, ignored, table, coefficients, shares, out, channels, slabs, length, stride,  \
    pool, row, pieces, piece_rows, logs, centers, divides, ignores, has_shares, eps, variance_eps
#define COLUMNS ((row + LANES - 1) / LANES)
#define WIDTH (stride == 1 ? 1 : COLUMNS * LANES)  // Of the rows of both tables.

INLINE vec value(vec raw, index logs) { return logs ? log(raw) : raw; }

// Over the work-items that share a piece, and over the lanes too if they are one plane.
#define ACROSS(name, in_group, combine)                                                                         \
    INLINE vec name(local vec *shared, vec v, index stride) {                                                   \
        if (SHARED) v = in_group(shared, v);                                                                    \
        return stride == 1 ? (vec)FOLD(combine, v) : v;                                                         \
    }
ACROSS(piece_sum, group_sum, SUM)
ACROSS(piece_min, group_min, fmin)

// Runs its body on this work-item's vectors `v` of a piece, with `live` for the lanes that count. Only the last can be short.
#define EACH_VECTOR(...)                                                                                        \
    {                                                                                                           \
        index i = mine;                                                                                         \
        for (; i + LANES <= stop; i += step) {                                                                  \
            vec v = value(whole_x(x + i), logs), given = BACKWARD ? whole_y(dy + i) : 0;                        \
            mask live = GAPS ? MASK(v == v) : (mask)-1;                                                         \
            __VA_ARGS__                                                                                         \
        }                                                                                                       \
        for (; i < stop; i += step) {                                                                           \
            vec v = value(load_x(x, i, end), logs), given = BACKWARD ? load_y(dy, i, end) : 0;                  \
            mask live = MASK(i + RAMP < stop) & (GAPS ? MASK(v == v) : (mask)-1);                               \
            __VA_ARGS__                                                                                         \
        }                                                                                                       \
    }

// A part is one piece of a slab, and a column one vector of its rows.
#define LOCATE                                                                                                  \
    index slab = min(part / pieces, slabs - 1), start = part % pieces * piece_rows * row;                       \
    index stop = min(start + piece_rows * row, length), end = (slabs - slab) * length;                          \
    index mine = start + column + get_local_id(0) * row, step = get_local_size(0) * row;                        \
    x += slab * length;                                                                                         \
    dy += slab * length;

INLINE void measure_column(JOB, local vec *shared, index part, index column) {
    LOCATE
    vec first = value(load_x(x, start + column, end), logs), n = 0, d = 0, low = INFINITY, high = -INFINITY;
    if (stride == 1) first = first.s0;
    if (RANGE || GAPS) {
        EACH_VECTOR(low = WHERE(live & v < low, v, low), high = WHERE(live & v > high, v, high);)
        first = low = piece_min(shared, low, stride), high = -piece_min(shared, -high, stride);
    }
    EACH_VECTOR(n += WHERE(live, 1, 0), d += WHERE(live, v - first, 0);)
    n = piece_sum(shared, n, stride);
    vec shift = first + piece_sum(shared, d, stride) / n, d_d = 0, g = 0, g_d = 0, n_low = 0, n_high = 0;
    shift = WHERE(fabs(shift) < INFINITY, shift, 0), d = 0;
    EACH_VECTOR(
        vec from = WHERE(live, v - shift, 0);
        given = WHERE(live, given, 0);
        d += from, d_d += from * from, g += given, g_d += given * from;
        n_low += WHERE(live & v == low, 1, 0), n_high += WHERE(live & v == high, 1, 0);
    )
    vec fields[FIELDS] = {n, shift, piece_sum(shared, d, stride), 0, 0, 0, low, high, 0, 0};
    if (!RANGE) fields[D_D] = piece_sum(shared, d_d, stride);
    if (BACKWARD) fields[DY] = piece_sum(shared, g, stride), fields[DY_D] = piece_sum(shared, g_d, stride);
    if (BACKWARD && RANGE) fields[N_LOW] = piece_sum(shared, n_low, stride), fields[N_HIGH] = piece_sum(shared, n_high, stride);
    if (get_local_id(0) || part >= slabs * pieces) return;
#pragma unroll
    for (int field = N; field < (RANGE ? FIELDS : LOW); field++) {
        if (stride == 1) table[part * FIELDS + field] = fields[field].s0;
        else VSTORE(fields[field], 0, table + (part * FIELDS + field) * WIDTH + column);
    }
}

// A row holds `row / stride` entries for each channels-last plane.
#define EACH_ENTRY(plane)                                                                                       \
    for (index piece = 0; piece < pieces; piece++)                                                              \
        for (global const real *entry = table + (plane / stride * pieces + piece) * FIELDS * WIDTH + plane % stride, \
                               *last = entry + (stride == 1 ? 1 : row); entry < last; entry += stride)
#define EACH_PLANE for (index plane = set * pool; plane < (set + 1) * pool; plane++)
#define FIELD(name) entry[name * WIDTH]

// Forward, y = (v - origin - rest) a + b, or for a range (v - origin) / c a + b.
// Backward, dv = dy a + (v - origin - rest) b + c, or for a range dy a + [v = origin] b + [v = e] c.
INLINE void solve_set(JOB, index set) {
    real base = 0, low = INFINITY, high = -INFINITY, n_low = 0, n_high = 0;
    Sum count = NO_TOTAL, from_base = NO_TOTAL, d = NO_TOTAL, d_d = NO_TOTAL, g = NO_TOTAL, g_d = NO_TOTAL;
    if (!(centers || divides || RANGE)) pieces = 0;
    EACH_PLANE EACH_ENTRY(plane) {
        if (!count.sum) base = FIELD(SHIFT);
        add_one(&count, FIELD(N)), add_one(&from_base, FIELD(D) + FIELD(N) * (FIELD(SHIFT) - base));
        if (RANGE) low = fmin(low, FIELD(LOW)), high = fmax(high, FIELD(HIGH));
    }
    real n = count.sum, shift = base + from_base.sum / n;
    if (!(fabs(shift) < INFINITY)) shift = 0;
    EACH_PLANE {
        Sum own = NO_TOTAL, own_d = NO_TOTAL;
        EACH_ENTRY(plane) {
            real gap = FIELD(SHIFT) - shift, moved = FIELD(D) + FIELD(N) * gap;
            add_one(&d, moved);
            if (divides) add_one(&d_d, FIELD(D_D) + gap * (FIELD(D) + moved));
            if (BACKWARD) add_one(&own, FIELD(DY)), add_one(&own_d, FIELD(DY_D) + gap * FIELD(DY));
            if (BACKWARD && RANGE) n_low += FIELD(LOW) == low ? FIELD(N_LOW) : 0, n_high += FIELD(HIGH) == high ? FIELD(N_HIGH) : 0;
        }
        if (BACKWARD) add_one(&g, own.sum * gains[plane % channels]), add_one(&g_d, own_d.sum * gains[plane % channels]);
        if (has_shares) shares[2 * plane] = own_d.sum, shares[2 * plane + 1] = own.sum;
    }

    real offset = d.sum / n, variance = d_d.sum / n - offset * offset, std = sqrt((variance < 0 ? 0 : variance) + variance_eps);
    real scale = divides && std + eps != 0 ? 1 / (std + eps) : 1;
    real span = d.sum == d.sum ? high - low : NAN;  // The extremes skip NaN, but the sum does not.
    EACH_PLANE {
        real fixed = origins[plane % channels], gain = gains[plane % channels];
        real k[TERMS] = {centers || BACKWARD ? shift : fixed, centers || BACKWARD ? offset : 0, gain * scale, 0, 0, high};
        if (!BACKWARD) k[B] = biases[plane % channels];
        if (RANGE) {
            real stretch = span == 0 ? 0 : (g_d.sum + (shift - low) * g.sum) / span / span;
            k[ORIGIN] = low, k[C] = span == 0 ? 1 : span;
            if (BACKWARD) k[A] = span == 0 ? 0 : gain / span, k[B] = span == 0 ? 0 : (stretch - g.sum / span) / n_low, k[C] = -stretch / n_high;
        } else if (BACKWARD) {
            real moment = g_d.sum + (centers ? -offset : shift - fixed) * g.sum;
            if (divides && std != 0) k[B] = -scale * (moment / n * scale) / std;
            if (centers) k[C] = -scale * (g.sum / n);
        }
        if (has_shares) shares[2 * plane] = (shares[2 * plane] - offset * shares[2 * plane + 1]) * scale;
        for (index c = plane % stride; c < (stride == 1 ? 1 : row); c += stride)
            for (int term = ORIGIN; term < TERMS; term++) coefficients[(plane / stride * TERMS + term) * WIDTH + c] = k[term];
    }
}

INLINE vec result_of(vec raw, vec given, const vec *k, index logs, index divides) {
    vec v = value(raw, logs), result;
    if (!BACKWARD) return (RANGE ? (v - k[ORIGIN]) / k[C] : v - k[ORIGIN] - k[REST]) * k[A] + k[B];
    if (RANGE) result = given * k[A] + WHERE(v == k[ORIGIN], 1, 0) * k[B] + WHERE(v == k[E], 1, 0) * k[C];
    else result = given * k[A] + k[C] + (divides ? (v - k[ORIGIN] - k[REST]) * k[B] : 0);
    if (logs) result /= raw;
    return GAPS ? WHERE(v == v, result, 0) : result;
}

// Each work-item has `count` vectors in a row, from `first`.
INLINE void apply_columns(JOB, index part, index first, index count) {
    index column = first;
    LOCATE
    if (part >= slabs * pieces) return;
    out += slab * length;
    global const real *own = coefficients + slab * TERMS * WIDTH;
    vec k[TERMS];
#define APPLY(i, column, limit)                                                                                 \
    {                                                                                                           \
        vec raw = load_x(x, i, end), given = BACKWARD ? load_y(dy, i, end) : raw;                               \
        vec result = result_of(raw, given, k, logs, divides);                                                   \
        if (ignores) result = WHERE(by_channel(ignored, channels, slab, column, stride) == 1, given, result);   \
        store_out(out, i, result, limit);                                                                       \
    }
    if (stride == 1) {
#pragma unroll
        for (int term = ORIGIN; term < TERMS; term++) k[term] = own[term];
        for (index i = mine; i < stop; i += step) APPLY(i, 0, stop)
        return;
    }
    for (index i = mine - first; i < stop; i += step)
        for (column = first; column < first + count * LANES; column += LANES) {
#pragma unroll
            for (int term = ORIGIN; term < TERMS; term++) k[term] = VLOAD(0, own + term * WIDTH + column);
            // A work-item that has the whole piece may write past a row, as it writes the next one later.
            APPLY(i + column, column, SHARED ? min(i + row, stop) : stop)
        }
}

// In these two, the first index counts the work-items that share a piece, and the second the columns of all the parts.
kernel void measure(JOB) {
    local vec shared[SHARED ? GROUP : 1];
    measure_column(SAME_JOB, shared, get_global_id(1) / COLUMNS, get_global_id(1) % COLUMNS * LANES);
}

kernel void apply(JOB) {
    if (SHARED) apply_columns(SAME_JOB, get_global_id(1) / COLUMNS, get_global_id(1) % COLUMNS * LANES, 1);
    else apply_columns(SAME_JOB, get_global_id(1), 0, COLUMNS);
}

kernel void solve(JOB) {
    if (get_global_id(0) < slabs * stride / pool) solve_set(SAME_JOB, get_global_id(0));
}

#if !SHARED
// A work-item has a contiguous set, or a channels-last sample.
kernel void whole(JOB) {
    index own = get_global_id(1), parts = (stride == 1 ? pool : 1) * pieces, sets = stride == 1 ? 1 : stride / pool;
    for (index part = own * parts; part < (own + 1) * parts; part++)
        for (index column = 0; column < row; column += LANES) measure_column(SAME_JOB, 0, part, column);
    for (index set = own * sets; set < (own + 1) * sets; set++) solve_set(SAME_JOB, set);
    for (index part = own * parts; part < (own + 1) * parts; part++) apply_columns(SAME_JOB, part, 0, COLUMNS);
}
#endif
