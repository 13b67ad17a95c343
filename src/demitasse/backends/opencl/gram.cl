// G = c X X' and dX = s (dG + dG') X, as products in tiles.
//
// A work-group computes TALL rows by BROAD columns of a product, DEPTH terms at a time from local memory, and each
// work-item ROWS rows of one vector. The forward skips the tiles below the diagonal, and cuts long sums into parts.

#define TALL (DOWN * ROWS)
#define BROAD (ACROSS * LANES)

// Copies `tall` rows of `broad` values from (top, left) of a matrix, with 0 past `bottom` and `right`.
#define FILL(name)                                                                                \
    INLINE void fill_##name(                                                                      \
        local real *tile, int tall, int broad, int transposes, global const name##_t *p, index pitch, \
        index top, index bottom, index left, index right                                          \
    ) {                                                                                           \
        int mine = get_local_id(1) * ACROSS + get_local_id(0);                                    \
        for (int n = mine * LANES; n < tall * broad; n += DOWN * ACROSS * LANES) {                \
            int i = n / broad, j = n % broad;                                                     \
            real lane[LANES];                                                                     \
            vec v = top + i < bottom ? load_##name(p + (top + i) * pitch, left + j, right) : 0;   \
            if (transposes) {                                                                     \
                VSTORE(v, 0, lane);                                                               \
                _Pragma("unroll") for (int l = 0; l < LANES; l++) tile[(j + l) * tall + i] = lane[l]; \
            } else {                                                                              \
                VSTORE(v, 0, tile + n);                                                           \
            }                                                                                     \
        }                                                                                         \
    }

FILL(x)
FILL(real)

// Adds the product of two tiles to a work-item's sums, as a block, which keeps long sums accurate. `b` has a row for
// each term, and `a` a row or a column.
INLINE void multiply(local const real *a, int has_rows, local const real *b, int depth, vec *sums) {
    vec block[ROWS] = {0};
    a += get_local_id(1) * ROWS * (has_rows ? 1 : DEPTH);
    b += get_local_id(0) * LANES;
    for (int k = 0; k < depth; k++) {
        vec v = VLOAD(0, b + k * BROAD);
#pragma unroll
        for (int r = 0; r < ROWS; r++) block[r] = mad((vec)a[has_rows ? k * TALL + r : r * DEPTH + k], v, block[r]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) sums[r] += block[r];
}

// The third index counts the parts of all the matrices.
kernel void products(global const x_t *x, global real *sums, index n, index k, index parts, index part) {
    local real a[DEPTH * TALL], b[DEPTH * BROAD];
    index top = get_group_id(1) * TALL, left = get_group_id(0) * BROAD, job = get_global_id(2);
    index first = job % parts * part, stop = top < left + BROAD ? min(first + part, k) : first;
    index i = get_global_id(1) * ROWS, j = get_global_id(0) * LANES;
    int is_diagonal = TALL == BROAD && top == left, is_needed = i < j + LANES && i < n && j < n;
    x += job / parts * n * k;
    vec own[ROWS] = {0};
    for (index start = first; start < stop; start += DEPTH) {
#if CHANNELS_LAST
        fill_x(b, DEPTH, BROAD, 0, x, n, start, stop, left, n);
        if (!is_diagonal) fill_x(a, DEPTH, TALL, 0, x, n, start, stop, top, n);
#else
        fill_x(b, BROAD, DEPTH, 1, x, k, left, n, start, stop);
        if (!is_diagonal) fill_x(a, TALL, DEPTH, 0, x, k, top, n, start, stop);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        int depth = is_needed ? min(stop - start, (index)DEPTH) : 0;
        if (is_diagonal) multiply(b, 1, b, depth, own);
        else multiply(a, CHANNELS_LAST, b, depth, own);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (index r = 0; r < ROWS && i + r < n; r++) store_real(sums + (job * n + i + r) * n, j, own[r], n);
}

// Adds up the parts, above the diagonal, and writes each sum to both its places.
kernel void finish(global const real *sums, global real *y, index rows, index n, index parts, real scale) {
    index j = get_global_id(0) * LANES, matrix = get_global_id(1) / n, i = get_global_id(1) % n;
    if (j >= n || j + LANES <= i || get_global_id(1) >= rows) return;
    Total total = NO_TOTAL;
    for (index part = 0; part < parts; part++) add(&total, load_real(sums + ((matrix * parts + part) * n + i) * n, j, n));
    real lane[LANES];
    VSTORE(total.sum * scale, 0, lane);
    y += matrix * n * n;
    for (index l = max(i - j, (index)0); l < LANES && j + l < n; l++) y[i * n + j + l] = y[(j + l) * n + i] = lane[l];
}

kernel void symmetrise(global const real *dg, global real *s, index rows, index n, real scale) {
    index j = get_global_id(0), row = get_global_id(1), i = row % n;
    if (j < n && row < rows) s[row * n + j] = (dg[row * n + j] + dg[(row - i + j) * n + i]) * scale;
}

// S X, or its transpose X' S where the planes are channels-last.
kernel void gradient(global const x_t *x, global const real *s, global x_t *dx, index n, index k) {
    local real a[DEPTH * TALL], b[DEPTH * BROAD];
    index top = get_group_id(1) * TALL, left = get_group_id(0) * BROAD, matrix = get_global_id(2);
    index rows = CHANNELS_LAST ? k : n, columns = CHANNELS_LAST ? n : k;
    x += matrix * n * k;
    s += matrix * n * n;
    vec own[ROWS] = {0};
    for (index start = 0; start < n; start += DEPTH) {
#if CHANNELS_LAST
        fill_x(a, TALL, DEPTH, 0, x, n, top, k, start, n);
        fill_real(b, DEPTH, BROAD, 0, s, n, start, n, left, n);
#else
        fill_real(a, TALL, DEPTH, 0, s, n, top, n, start, n);
        fill_x(b, DEPTH, BROAD, 0, x, k, start, n, left, k);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(a, 0, b, min(n - start, (index)DEPTH), own);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (index r = 0, i = get_global_id(1) * ROWS; r < ROWS && i + r < rows; r++)
        store_x(dx + matrix * n * k + (i + r) * columns, get_global_id(0) * LANES, own[r], columns);
}
