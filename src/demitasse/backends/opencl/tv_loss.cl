// Each value has the differences u, to its right-hand neighbour, and v, to the one below; 0 where they do not count.
// An entry is the values that share one result. TERMS is the number of vectors that a work-item adds up.

#define GRID index size, index entry, index stride, index row, index plane

// Of the values `up` rows and `back` columns before the vector at i.
INLINE void differences(global const x_t *x, index i, int up, int back, GRID, vec *u, vec *v) {
    indices down = places(i, plane) - up * row, along = places(i, row) - back * stride;
    index at = i - up * row - back * stride;
    mask exists = MASK(down >= 0 & along >= 0);
    mask right = exists & MASK(along + stride < row), below = exists & MASK(down + row < plane);
    vec here = load_x(x, at, size);
    *u = WHERE(ISOTROPIC ? right & below : right, here - load_x(x, at + stride, size), 0);
    *v = WHERE(ISOTROPIC ? right & below : below, here - load_x(x, at + row, size), 0);
}

INLINE vec power_or_zero(vec t, real p) { return WHERE(t == 0, 0, power(WHERE(t == 0, 1, t), p)); }

// A term's derivative by its difference d, over beta.
INLINE vec derivative(vec d, vec other, real p) {
#if ISOTROPIC
    return p == 0 ? d : d * power_or_zero(d * d + other * other, p);
#else
    return copysign(power_or_zero(fabs(d), p), d);
#endif
}

kernel void terms(global const x_t *x, global real *sums, GRID, real p) {
    local vec shared[GROUP];
    index e = get_global_id(1), piece = get_group_id(0), width = get_local_size(0) * LANES;
    index stop = e * entry < size ? min(entry, (piece + 1) * TERMS * width) : 0;
    vec total = 0, u, v;
    for (index i = piece * TERMS * width + get_local_id(0) * LANES; i < stop; i += width) {
        differences(x, e * entry + i, 0, 0, size, entry, stride, row, plane, &u, &v);
        vec term = ISOTROPIC ? power_or_zero(u * u + v * v, p) : power_or_zero(fabs(u), p) + power_or_zero(fabs(v), p);
        total += WHERE(i + RAMP < entry, term, 0);
    }
    total = group_sum(shared, total);
    if (stop && get_local_id(0) == 0) sums[e * get_num_groups(0) + piece] = FOLD(SUM, total);
}

kernel void add_pieces(global const real *sums, global real *y, index entries, index pieces, real scale) {
    index e = get_global_id(0);
    if (e >= entries) return;
    Total total = NO_TOTAL;
    for (index i = 0; i < pieces; i += LANES) add(&total, load_real(sums + e * pieces, i, pieces));
    y[e] = FOLD(SUM, total.sum) * scale;
}

kernel void backward(global const x_t *x, global const real *dy, global x_t *dx, GRID, real p, real scale) {
    index e = get_global_id(1), start = get_global_id(0) * LANES, i = e * entry + start;
    if (start >= entry || i >= size) return;
    vec u, v;
    differences(x, i, 0, 0, size, entry, stride, row, plane, &u, &v);
    vec own = derivative(u, v, p) + derivative(v, u, p);
    differences(x, i, 0, 1, size, entry, stride, row, plane, &u, &v);
    own -= derivative(u, v, p);
    differences(x, i, 1, 0, size, entry, stride, row, plane, &u, &v);
    real above = dy[entry < plane && e > 0 ? e - 1 : e];  // Where the entries are rows, the one above has its own dy.
    store_x(dx, i, (own * dy[e] - derivative(v, u, p) * above) * scale, (e + 1) * entry);
}
