// The running sum along each plane, from its start or, with REVERSE, from its end.
//
// A plane is cut into runs, one for each work-item. The first kernel finds their totals; the second, a work-group for
// each plane, turns those into the sum before each run; the third adds up each run from there. In a channels-last slab
// the lanes are neighbouring planes. In a contiguous one they are neighbouring positions, and are summed in the vector.

#define RUNS index slabs, index length, index stride, index columns, index runs, index run_length

#if LANES == 16
#define LAST sf
#else
#define LAST s3
#endif

INLINE vec running_lanes(vec v) {
    real lane[LANES];
    VSTORE(v, 0, lane);
#pragma unroll
    for (int n = 1; n < LANES; n++) lane[REVERSE ? LANES - 1 - n : n] += lane[REVERSE ? LANES - n : n - 1];
    return VLOAD(0, lane);
}

// With GAPS, the places where the forward's input is NaN are skipped. In REVERSE that input is `marks`, and else x.
INLINE mask present(vec v, global const y_t *marks, index i, index end) {
    vec mark = REVERSE ? load_y(marks, i, end) : v;
    return GAPS ? MASK(mark == mark) : (mask)-1;
}

// The work-item's slab; its run's first index there, and the step to the next; and where its total is kept.
#define LOCATE                                                                                    \
    index column = get_global_id(0) % columns, run = get_global_id(0) / columns, slab = get_global_id(1); \
    if (run >= runs || slab >= slabs) return;                                                     \
    index step = stride == 1 ? LANES : stride, start = run * run_length * step + column * LANES;  \
    index count = min(run_length, (length - start + step - 1) / step);                            \
    index own = (slab * columns + column) * runs + (REVERSE ? runs - 1 - run : run);

kernel void total(global const x_t *x, global const y_t *marks, global real *totals, RUNS) {
    LOCATE
    vec sum = 0;
    for (index n = 0; n < count; n++) {
        vec v = load_x(x + slab * length, start + n * step, length);
        sum += WHERE(present(v, marks + slab * length, start + n * step, length), v, 0);
    }
    VSTORE(stride == 1 ? (vec)FOLD(SUM, sum) : sum, own, totals);
}

kernel void accumulate(global real *totals, index lines, index runs) {
    local vec shared[GROUP];
    index mine = get_local_id(0), share = (runs + get_local_size(0) - 1) / get_local_size(0), line = get_global_id(1);
    index first = line * runs + mine * share, last = line < lines ? min(first + share, (line + 1) * runs) : first;
    local vec *shares = shared + get_local_id(1) * get_local_size(0);
    Total own = NO_TOTAL, before = NO_TOTAL;
    for (index n = first; n < last; n++) add(&own, VLOAD(n, totals));
    shares[mine] = own.sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (index n = 0; n < mine; n++) add(&before, shares[n]);
    for (index n = first; n < last; n++) {
        vec next = VLOAD(n, totals);
        VSTORE(before.sum, n, totals);
        add(&before, next);
    }
}

kernel void scan(
    global const x_t *x, global const y_t *marks, global y_t *y, global const real *totals, global const real *ignored,
    index channels, RUNS
) {
    LOCATE
    vec before = runs > 1 ? VLOAD(own, totals) : 0, carry = 0;
    mask passes = MASK(by_channel(ignored, channels, slab, column * LANES, stride) == 1);
    for (index n = 0; n < count; n++) {
        index i = start + (REVERSE ? count - 1 - n : n) * step;
        vec v = load_x(x + slab * length, i, length);
        mask counts = present(v, marks + slab * length, i, length);
        vec term = WHERE(counts, v, 0), sum = carry + (stride == 1 ? running_lanes(term) : term);
        carry = stride > 1 ? sum : (vec)(REVERSE ? sum.s0 : sum.LAST);
        vec result = WHERE(passes, v, WHERE(counts, sum + before, REVERSE ? 0 : v));
        store_y(y + slab * length, i, result, stride == 1 ? length : i - column * LANES + stride);
    }
}
