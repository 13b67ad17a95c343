// What all the kernels share. The host defines X and Y, the storage types of the input and the result; DOUBLE and WIDE,
// which choose the working and the index type; LANES, the values in a work-item's vector; and GROUP, the work-items in
// a group.

#pragma OPENCL FP_CONTRACT OFF  // An expression must round alike in every kernel.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define VECTOR(name) JOIN(name, LANES)

#if DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#define FLAG long
#else
#define REAL float
#define FLAG int
#endif
#if WIDE
#define INDEX long
#else
#define INDEX int
#endif

typedef REAL real;
typedef INDEX index;
typedef VECTOR(REAL) vec;
typedef VECTOR(FLAG) mask;
typedef VECTOR(INDEX) indices;

#define INLINE static inline __attribute__((always_inline))
#define MASK(condition) JOIN(convert_, VECTOR(FLAG))(condition)
#define WHERE(condition, a, b) select((vec)(b), (vec)(a), MASK(condition))
#define VLOAD VECTOR(vload)
#define VSTORE VECTOR(vstore)
#if LANES == 16
#define RAMP (indices)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#else
#define RAMP (indices)(0, 1, 2, 3)
#endif

// Each storage type has a C type, and conversions of a vector from and to it.
#define float32_type float
#define float64_type double
#define float16_type ushort
#define bfloat16_type ushort
#define float32_decode(raw) (raw)
#define float64_decode(raw) (raw)
#define float32_encode(v) (v)
#define float64_encode(v) (v)

#if !DOUBLE
INLINE vec float16_decode(VECTOR(ushort) raw) { return VECTOR(vload_half)(0, (const half *)&raw); }

INLINE VECTOR(ushort) float16_encode(vec v) {
    VECTOR(ushort) raw;
    VECTOR(vstore_half)(v, 0, (half *)&raw);
    return raw;
}

INLINE vec bfloat16_decode(VECTOR(ushort) raw) { return VECTOR(as_float)(VECTOR(convert_uint)(raw) << 16); }

INLINE VECTOR(ushort) bfloat16_encode(vec v) {
    VECTOR(uint) bits = VECTOR(as_uint)(v);
    VECTOR(uint) rounded = (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;  // To the nearest, and to even in a tie.
    return VECTOR(convert_ushort)(select(rounded, (VECTOR(uint))0x7FC0u, v != v));
}
#endif

// whole_x(p) is the vector at p, and load_x(p, i, end) that at i, with 0 outside [0, end).
// store_x(p, i, v, end) writes the lanes below end.
#define ACCESSORS(name, storage)                                                                  \
    typedef JOIN(storage, _type) name##_t;                                                        \
    INLINE vec whole_##name(global const name##_t *p) { return JOIN(storage, _decode)(VLOAD(0, p)); } \
    INLINE vec load_##name(global const name##_t *p, index i, index end) {                        \
        if (i >= 0 && i + LANES <= end) return whole_##name(p + i);                               \
        name##_t some[LANES];                                                                     \
        for (int n = 0; n < LANES; n++) some[n] = i + n >= 0 && i + n < end ? p[i + n] : 0;       \
        return JOIN(storage, _decode)(VLOAD(0, some));                                            \
    }                                                                                             \
    INLINE void store_##name(global name##_t *p, index i, vec v, index end) {                     \
        if (i + LANES <= end) {                                                                   \
            VSTORE(JOIN(storage, _encode)(v), 0, p + i);                                          \
        } else {                                                                                  \
            name##_t some[LANES];                                                                 \
            VSTORE(JOIN(storage, _encode)(v), 0, some);                                           \
            for (int n = 0; n < LANES && i + n < end; n++) p[i + n] = some[n];                    \
        }                                                                                         \
    }

ACCESSORS(x, X)
ACCESSORS(y, Y)
#if DOUBLE
ACCESSORS(real, float64)
#else
ACCESSORS(real, float32)
#endif

// A lane's place is its flat index modulo an axis's period, which is the axis's stride times its length.
INLINE indices places(index i, index period) {
    indices place = i % period + RAMP;
    return period < LANES ? place % period : select(place, place - period, place >= period);
}

INLINE mask reaches(indices place, index distance, index period) {
    return MASK(place + distance >= 0 & place + distance < period);
}

// All work-items take the same branch, so the quicker ways cost little, and need no program of their own.
INLINE vec power(vec t, real p) {
    if (p == 1) return t;
    if (p == 0) return 1;
    if (p == 2) return t * t;
    if (p == 0.5f) return sqrt(t);
    if (p == -0.5f) return 1 / sqrt(t);
    if (p == -0.75f) return 1 / (sqrt(t) * sqrt(sqrt(t)));
    return pow(t, (vec)p);
}

// Sums that keep what rounding drops, as float64 is optional on a device: of vectors, and of numbers.
#define COMPENSATED(name, add, type)                                                              \
    typedef struct { type sum, lost; } name;                                                      \
    INLINE void add(name *total, type v) {                                                        \
        type term = v + total->lost, sum = total->sum + term;                                     \
        total->lost = fabs(sum) < INFINITY ? term - (sum - total->sum) : (type)0;                 \
        total->sum = sum;                                                                         \
    }

COMPENSATED(Total, add, vec)
COMPENSATED(Sum, add_one, real)
#define NO_TOTAL {0, 0}

#define SUM(a, b) ((a) + (b))
#if LANES == 16
#define FOLD(combine, v) FOLD_FOUR(combine, combine(combine((v).lo.lo, (v).hi.lo), combine((v).lo.hi, (v).hi.hi)))
#else
#define FOLD FOLD_FOUR
#endif
#define FOLD_FOUR(combine, v) combine(combine((v).s0, (v).s2), combine((v).s1, (v).s3))

// Combines a vector over the work-items of a group that differ in their first index, sixteen at a time. All of them
// get the result.
#define REDUCTION(name, combine)                                                                  \
    INLINE vec name(local vec *shared, vec v) {                                                   \
        int mine = get_local_id(0), size = get_local_size(0);                                     \
        local vec *line = shared + get_local_id(1) * size;                                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                                             \
        line[mine] = v;                                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                             \
        if (GROUP > 16) {                                                                         \
            for (int n = mine + 16; mine < 16 && n < size; n += 16) line[mine] = combine(line[mine], line[n]); \
            barrier(CLK_LOCAL_MEM_FENCE);                                                         \
        }                                                                                         \
        v = line[0];                                                                              \
        for (int n = 1; n < min(size, 16); n++) v = combine(v, line[n]);                          \
        return v;                                                                                 \
    }

REDUCTION(group_sum, SUM)
REDUCTION(group_min, fmin)

// A slab is one plane, or a sample of `stride` channels-last planes. This gives a table's entry for each lane of the
// vector at i in a slab; the table has `channels` entries, and repeats them for one more vector.
INLINE vec by_channel(global const real *table, index channels, index slab, index i, index stride) {
    return stride == 1 ? (vec)table[slab % channels] : VLOAD(0, table + i % channels);
}
