// y = (v - origin) / spread * gain + bias, where v is x or its logarithm, and origin and spread may be a plane's own.
//
// `measure` finds the statistics of pieces of planes, `solve` merges them into a plane's coefficients, and `apply` uses
// those. Sums are of d = v - shift, where the shift is near a piece's mean, so that the variance does not cancel.
// A slab is read as rows: one vector if it is contiguous, or else as many whole positions as fit in a vector, at least one.

enum { N, SHIFT, D, D_D, DY, DY_D, LOW, HIGH, N_LOW, N_HIGH };  // The rows of the table of statistics,
enum { ORIGIN, REST, A, B, C, E };                              // of the coefficients,
enum { IGNORED, FIXED_ORIGIN, GAIN, BIAS };                     // and of the constants.

#define SLABS index slabs, index length, index stride, index logs, index centers, index divides, index ignores
#define PIECES index row, index pieces, index piece_rows
#define CONSTANTS global const real *constants, index channels
#define CONSTANT(name, slab, i) by_channel(constants + name * (channels + LANES), channels, slab, i, stride)

#if BACKWARD
#define out_t x_t
#define store_out store_x
#else
#define out_t y_t
#define store_out store_y
#endif

INLINE vec value(vec raw, index logs) { return logs ? log(raw) : raw; }
INLINE vec finite_or_zero(vec v) { return WHERE(fabs(v) < INFINITY, v, 0); }

// Over the work-items that share a piece, and over the lanes too if they are one plane.
INLINE vec pooled_sum(local vec *shared, vec v, index stride) {
    v = group_sum(shared, v);
    return stride == 1 ? (vec)FOLD(SUM, v) : v;
}

INLINE vec pooled_min(local vec *shared, vec v, index stride) {
    v = group_min(shared, v);
    return stride == 1 ? (vec)FOLD(fmin, v) : v;
}

// The first index counts the work-items that share a piece, and the second the columns of pieces of slabs.
kernel void measure(global const x_t *x, global const y_t *dy, global real *table, SLABS, PIECES) {
    local vec shared[GROUP];
    index columns = (row + LANES - 1) / LANES, column = get_global_id(1) % columns * LANES, part = get_global_id(1) / columns;
    index slab = min(part / pieces, slabs - 1), start = part % pieces * piece_rows * row;
    index stop = min(start + piece_rows * row, length), mine = start + column + get_local_id(0) * row;
    index step = get_local_size(0) * row, end = (slabs - slab) * length;
    x += slab * length;
    dy += slab * length;

    vec first = value(load_x(x, start + column, end), logs), n = 0, d = 0, low = INFINITY, high = -INFINITY;
    if (stride == 1) first = first.s0;
    for (index i = mine; i < stop; i += step) {
        mask live = MASK(i + RAMP < stop);
        vec v = value(load_x(x, i, end), logs);
        n += WHERE(live, 1, 0);
        d += WHERE(live, v - first, 0);
        if (RANGE) low = WHERE(live & v < low, v, low), high = WHERE(live & v > high, v, high);
    }
    n = pooled_sum(shared, n, stride);
    vec shift = finite_or_zero(first + pooled_sum(shared, d, stride) / n);
    if (RANGE) low = pooled_min(shared, low, stride), high = -pooled_min(shared, -high, stride);

    vec d_d = 0, g = 0, g_d = 0, n_low = 0, n_high = 0;
    d = 0;
    for (index i = mine; i < stop; i += step) {
        mask live = MASK(i + RAMP < stop);
        vec v = value(load_x(x, i, end), logs), from = WHERE(live, v - shift, 0);
        vec given = BACKWARD ? WHERE(live, load_y(dy, i, end), 0) : 0;
        d += from, d_d += from * from, g += given, g_d += given * from;
        n_low += WHERE(live & v == low, 1, 0), n_high += WHERE(live & v == high, 1, 0);
    }
    d = pooled_sum(shared, d, stride);
    if (!RANGE) d_d = pooled_sum(shared, d_d, stride);
    if (BACKWARD) g = pooled_sum(shared, g, stride), g_d = pooled_sum(shared, g_d, stride);
    if (BACKWARD && RANGE) n_low = pooled_sum(shared, n_low, stride), n_high = pooled_sum(shared, n_high, stride);

    if (get_local_id(0) || part >= slabs * pieces) return;
    index width = stride == 1 ? 1 : row;
    vec fields[] = {n, shift, d, RANGE ? 0 : d_d, g, g_d, low, high, RANGE ? n_low : 0, RANGE ? n_high : 0};
    for (int field = N; field <= N_HIGH; field++)
        store_real(table + (field * slabs * pieces + part) * width, column, fields[field], width);
}

// A work-item has one vector of a slab's planes. A piece's row holds `width / stride` parts of each plane.
kernel void solve(global const real *table, global real *coefficients, CONSTANTS, SLABS, PIECES, real eps) {
    index c = get_global_id(0) * LANES, slab = get_global_id(1), width = stride == 1 ? 1 : row;
    if (c >= stride || slab >= slabs) return;
    index parts = centers || divides || RANGE ? pieces * width / stride : 0;
#define FIELD(name, part) load_real(table + (name * slabs + slab) * pieces * width + (part) * stride, c, stride)
    real n = length / stride;
    vec base = parts ? FIELD(SHIFT, 0) : 0, low = INFINITY, high = -INFINITY, n_low = 0, n_high = 0;
    Total from_base = NO_TOTAL, d = NO_TOTAL, d_d = NO_TOTAL, g = NO_TOTAL, g_d = NO_TOTAL;
    for (index part = 0; part < parts; part++) {
        add(&from_base, FIELD(D, part) + FIELD(N, part) * (FIELD(SHIFT, part) - base));
        if (RANGE) low = fmin(low, FIELD(LOW, part)), high = fmax(high, FIELD(HIGH, part));
    }
    vec shift = finite_or_zero(base + from_base.sum / n);
    for (index part = 0; part < parts; part++) {
        vec gap = FIELD(SHIFT, part) - shift, moved = FIELD(D, part) + FIELD(N, part) * gap;
        add(&d, moved);
        if (divides) add(&d_d, FIELD(D_D, part) + gap * (FIELD(D, part) + moved));
        if (BACKWARD) add(&g, FIELD(DY, part)), add(&g_d, FIELD(DY_D, part) + gap * FIELD(DY, part));
        if (BACKWARD && RANGE) {
            n_low += WHERE(FIELD(LOW, part) == low, FIELD(N_LOW, part), 0);
            n_high += WHERE(FIELD(HIGH, part) == high, FIELD(N_HIGH, part), 0);
        }
    }

    // Forward, y = (v - origin - rest) a + b, or for a range (v - origin) / c a + b.
    // Backward, dv = (dy - e) a + (v - origin - rest) b, or for a range dy a + [v = origin] b + [v = e] c.
    vec fixed = CONSTANT(FIXED_ORIGIN, slab, c), gain = CONSTANT(GAIN, slab, c), offset = d.sum / n;
    vec k[] = {centers || BACKWARD ? shift : fixed, centers || BACKWARD ? offset : 0, gain, CONSTANT(BIAS, slab, c), 1, 0};
    if (RANGE) {
        vec span = WHERE(d.sum == d.sum, high - low, NAN);  // The extremes skip NaN, but the sum does not.
        vec a = WHERE(span == 0, 0, gain / span), stretch = WHERE(span == 0, 0, a * (g_d.sum + (shift - low) * g.sum) / span);
        k[ORIGIN] = low, k[C] = WHERE(span == 0, 1, span);
        if (BACKWARD) k[A] = a, k[B] = (stretch - a * g.sum) / n_low, k[C] = -stretch / n_high, k[E] = high;
    } else if (divides) {
        vec variance = d_d.sum / n - offset * offset, std = sqrt(WHERE(variance < 0, 0, variance));
        vec spread = WHERE(std + eps == 0, 1, std + eps), moment = g_d.sum + (centers ? -offset : shift - fixed) * g.sum;
        k[A] = gain / spread;
        if (BACKWARD) k[B] = WHERE(std == 0, 0, -k[A] * (moment / n / spread) / std);
    }
    if (BACKWARD && centers) k[E] = g.sum / n;

    // A channels-last slab's row of coefficients goes on for one more vector.
    index pitch = stride == 1 ? 1 : stride + LANES;
    for (int field = ORIGIN; field <= E; field++)
        for (index again = 0; again + c < pitch; again += stride)
            store_real(coefficients + (field * slabs + slab) * pitch + again, c, k[field], min(stride, pitch - again));
}

kernel void apply(global const x_t *x, global const y_t *dy, global out_t *out, global const real *coefficients, CONSTANTS, SLABS) {
    index i = get_global_id(0) * LANES, slab = get_global_id(1), end = (slabs - slab) * length;
    if (i >= length || slab >= slabs) return;
    index pitch = stride == 1 ? 1 : stride + LANES, c = stride == 1 ? 0 : i % stride;
#define K(name) (stride == 1 ? (vec)coefficients[name * slabs + slab] : VLOAD(0, coefficients + (name * slabs + slab) * pitch + c))
    vec raw = load_x(x + slab * length, i, end), v = value(raw, logs), given = raw, result;
    if (BACKWARD) {
        given = load_y(dy + slab * length, i, end);
        if (RANGE) result = given * K(A) + WHERE(v == K(ORIGIN), 1, 0) * K(B) + WHERE(v == K(E), 1, 0) * K(C);
        else result = (given - K(E)) * K(A) + (divides ? (v - K(ORIGIN) - K(REST)) * K(B) : 0);
        if (logs) result /= raw;
    } else {
        result = (RANGE ? (v - K(ORIGIN)) / K(C) : v - K(ORIGIN) - K(REST)) * K(A) + K(B);
    }
    if (ignores) result = WHERE(CONSTANT(IGNORED, slab, i) == 1, given, result);
    store_out(out + slab * length, i, result, length);
}
