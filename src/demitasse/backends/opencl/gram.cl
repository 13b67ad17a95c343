// G = c X X' and dX = s (dG + dG') X, as products in tiles.
//
// A work-group computes TALL rows by BROAD columns of a product, DEPTH terms at a time from local memory, and each
// work-item ROWS rows of one vector. The forward skips the tiles below the diagonal, and cuts long sums into parts.

#define TALL (DOWN * ROWS)
#define BROAD (ACROSS * LANES)

// Fills tile[k][j] with the matrix's element (first + j, start + k), or with 0 outside the matrix. Vectors run along
// j if `transposed`, and along k if not, as the memory does.
#define FILL(name)                                                                                \
    INLINE void fill_##name(                                                                      \
        local real *tile, int breadth, global const name##_t *p, index first, index rows, index start, index stop, \
        index pitch, int transposed                                                               \
    ) {                                                                                           \
        int mine = get_local_id(1) * ACROSS + get_local_id(0);                                    \
        for (int n = mine * LANES; n < DEPTH * breadth; n += DOWN * ACROSS * LANES) {             \
            if (transposed) {                                                                     \
                index k = start + n / breadth;                                                    \
                VSTORE(k < stop ? load_##name(p + k * pitch, first + n % breadth, rows) : 0, 0, tile + n); \
            } else {                                                                              \
                index j = first + n / DEPTH;                                                      \
                real lane[LANES];                                                                 \
                VSTORE(j < rows ? load_##name(p + j * pitch, start + n % DEPTH, stop) : 0, 0, lane); \
                _Pragma("unroll") for (int l = 0; l < LANES; l++) tile[(n % DEPTH + l) * breadth + n / DEPTH] = lane[l]; \
            }                                                                                     \
        }                                                                                         \
    }

FILL(x)
FILL(real)

// Adds one pair of tiles to a work-item's sums, as a block, which keeps long sums accurate.
INLINE void multiply(local const real *a, local const real *b, int depth, vec *sums) {
    vec block[ROWS] = {0};
    a += get_local_id(1) * ROWS;
    b += get_local_id(0) * LANES;
    for (int k = 0; k < depth; k++) {
        vec v = VLOAD(0, b + k * BROAD);
#pragma unroll
        for (int r = 0; r < ROWS; r++) block[r] = mad((vec)a[k * TALL + r], v, block[r]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) sums[r] += block[r];
}

// The third index counts the parts of all the matrices.
kernel void products(global const x_t *x, global real *sums, index n, index k, index parts, index part) {
    local real a[DEPTH * TALL], b[DEPTH * BROAD];
    index top = get_group_id(1) * TALL, left = get_group_id(0) * BROAD, job = get_global_id(2);
    index first = job % parts * part, stop = top < left + BROAD ? min(first + part, k) : first;
    x += job / parts * n * k;
    vec own[ROWS] = {0};
    for (index start = first; start < stop; start += DEPTH) {
        fill_x(a, TALL, x, top, n, start, stop, CHANNELS_LAST ? n : k, CHANNELS_LAST);
        fill_x(b, BROAD, x, left, n, start, stop, CHANNELS_LAST ? n : k, CHANNELS_LAST);
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(a, b, min(stop - start, (index)DEPTH), own);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (index r = 0, i = get_global_id(1) * ROWS; r < ROWS && i + r < n; r++)
        store_real(sums + (job * n + i + r) * n, get_global_id(0) * LANES, own[r], n);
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
        fill_x(a, TALL, x, top, k, start, n, n, 0);
        fill_real(b, BROAD, s, left, n, start, n, n, 1);
#else
        fill_real(a, TALL, s, top, n, start, n, n, 1);
        fill_x(b, BROAD, x, left, k, start, n, k, 1);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(a, b, min(n - start, (index)DEPTH), own);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (index r = 0, i = get_global_id(1) * ROWS; r < ROWS && i + r < rows; r++)
        store_x(dx + matrix * n * k + (i + r) * columns, get_global_id(0) * LANES, own[r], columns);
}
