// With t = k + a sum(x^2) over the window, y = x t^p and dx = dy t^p + 2 a p x sum(q) over the mirrored window, where
// p = -beta and q = dy y / t. The window runs along two axes; across channels, the first has length 1.

#define WINDOW index size, index before, index after, index row, index height, index stride, index width

// Summed afresh: a running sum cancels after a large value.
#define WINDOW_SUM(total, before, after, term)                                                    \
    indices down = places(i, row * height), along = places(i, stride * width);                    \
    for (index r = -min(before, height - 1); r <= min(after, height - 1); r++) {                  \
        vec line = 0;                                                                             \
        for (index c = -min(before, width - 1); c <= min(after, width - 1); c++) {                \
            index at = i + r * row + c * stride;                                                  \
            line += WHERE(reaches(along, c * stride, stride * width), term, 0);                   \
        }                                                                                         \
        total += WHERE(reaches(down, r * row, row * height), line, 0);                            \
    }

INLINE vec square(vec v) { return v * v; }

INLINE vec base(global const x_t *x, index i, WINDOW, real a, real k) {
    vec total = 0;
    WINDOW_SUM(total, before, after, square(load_x(x, at, size)))
    return k + a * total;
}

kernel void forward(global const x_t *x, global x_t *y, WINDOW, real a, real k, real p) {
    index i = get_global_id(0) * LANES;
    if (i >= size) return;
    vec t = base(x, i, size, before, after, row, height, stride, width, a, k);
    store_x(y, i, load_x(x, i, size) * power(t, p), size);
}

kernel void weigh(
    global const x_t *x, global const x_t *dy, global real *direct, global real *q, WINDOW, real a, real k, real p
) {
    index i = get_global_id(0) * LANES;
    if (i >= size) return;
    vec t = base(x, i, size, before, after, row, height, stride, width, a, k);
    vec scaled = load_x(dy, i, size) * power(t, p);
    store_real(direct, i, scaled, size);
    store_real(q, i, scaled * load_x(x, i, size) / t, size);
}

kernel void gather(global const x_t *x, global const real *direct, global const real *q, global x_t *dx, WINDOW, real factor) {
    index i = get_global_id(0) * LANES;
    if (i >= size) return;
    vec total = 0;
    WINDOW_SUM(total, after, before, load_real(q, at, size))
    store_x(dx, i, load_real(direct, i, size) + factor * load_x(x, i, size) * total, size);
}
