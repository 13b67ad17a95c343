// y[t] = x[t] / x[t-1] - 1 along each plane, and 0 at its start. A work-item has one vector of one slab.
// With GAPS, a value's neighbour is the nearest that is not NaN. Only the values beside a gap walk across it.

#define SLABS global const real *ignored, index channels, index slabs, index length, index stride

// x and dy at each value's neighbour, and which values have one.
typedef struct { vec x, dy; mask exists; } Neighbour;

INLINE Neighbour neighbour(global const x_t *x, global const y_t *dy, index i, vec here, index step, index length) {
    Neighbour found = {0, 0, 0};
    mask seeks = MASK(i + RAMP < length) & (GAPS ? MASK(here == here) : (mask)-1);
    do {
        i += step;
        seeks &= MASK(i + RAMP >= 0 & i + RAMP < length);
        vec v = load_x(x, i, length);
        mask finds = GAPS ? seeks & MASK(v == v) : seeks;
        found.x = WHERE(finds, v, found.x), found.exists |= finds, seeks &= ~finds;
        if (dy) found.dy = WHERE(finds, load_y(dy, i, length), found.dy);
    } while (GAPS && any(seeks));
    return found;
}

kernel void forward(global const x_t *x, global y_t *y, SLABS) {
    index i = get_global_id(0) * LANES, slab = get_global_id(1);
    if (i >= length || slab >= slabs) return;
    x += slab * length;
    vec here = load_x(x, i, length);
    Neighbour earlier = neighbour(x, 0, i, here, -stride, length);
    vec change = WHERE(earlier.exists, here / earlier.x - 1, GAPS ? WHERE(here == here, 0, here) : 0);
    store_y(y + slab * length, i, WHERE(by_channel(ignored, channels, slab, i, stride) == 1, here, change), length);
}

kernel void backward(global const x_t *x, global const y_t *dy, global x_t *dx, SLABS) {
    index i = get_global_id(0) * LANES, slab = get_global_id(1);
    if (i >= length || slab >= slabs) return;
    x += slab * length;
    dy += slab * length;
    vec here = load_x(x, i, length), given = load_y(dy, i, length);
    Neighbour earlier = neighbour(x, 0, i, here, -stride, length), later = neighbour(x, dy, i, here, stride, length);
    vec result = WHERE(earlier.exists, given / earlier.x, 0) - WHERE(later.exists, later.dy * (later.x / here / here), 0);
    store_x(dx + slab * length, i, WHERE(by_channel(ignored, channels, slab, i, stride) == 1, given, result), length);
}
