// y[t] = x[t] / x[t-1] - 1 along each plane, and 0 at its start. A work-item has one vector of one slab.

#define SLABS global const real *ignored, index channels, index slabs, index length, index stride

kernel void forward(global const x_t *x, global y_t *y, SLABS) {
    index i = get_global_id(0) * LANES, slab = get_global_id(1);
    if (i >= length || slab >= slabs) return;
    x += slab * length;
    vec here = load_x(x, i, length), change = WHERE(i + RAMP >= stride, here / load_x(x, i - stride, length) - 1, 0);
    store_y(y + slab * length, i, WHERE(by_channel(ignored, channels, slab, i, stride) == 1, here, change), length);
}

kernel void backward(global const x_t *x, global const y_t *dy, global x_t *dx, SLABS) {
    index i = get_global_id(0) * LANES, slab = get_global_id(1);
    if (i >= length || slab >= slabs) return;
    x += slab * length;
    dy += slab * length;
    vec here = load_x(x, i, length), given = load_y(dy, i, length);
    vec own = WHERE(i + RAMP >= stride, given / load_x(x, i - stride, length), 0);
    vec following = load_y(dy, i + stride, length) * (load_x(x, i + stride, length) / here / here);
    vec result = own - WHERE(i + RAMP + stride < length, following, 0);
    store_x(dx + slab * length, i, WHERE(by_channel(ignored, channels, slab, i, stride) == 1, given, result), length);
}
