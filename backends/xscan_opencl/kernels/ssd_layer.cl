// What the SSD kernels share: arrays of any type and strides, and the layer's elementwise parts.
//
// The host defines REAL (float or double), and for each array name_TYPE and name_DENSE: either a
// constant, or the field of its Layout, which lets one program serve every type.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define PASTE(a, b) a##b
#define VECTOR(name, width) PASTE(name, width)

typedef REAL real;
typedef VECTOR(REAL, 4) quad;
#define to_quad VECTOR(VECTOR(convert_, REAL), 4)

enum { ABSENT, F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64 };

// Every array has four axes: (batch, token, head or group, element), or (row, head, p, n) for a
// state. An axis that it lacks has stride zero.
typedef struct {
    long stride[4];
    int type;
    int dense;  // The last axis is made of whole, aligned, contiguous quads.
} Layout;

#define EACH_ARRAY(DO)                                                                  \
    DO(x) DO(dt) DO(A) DO(B) DO(C) DO(D) DO(z) DO(dt_bias) DO(log_decay) DO(initial) \
    DO(indices) DO(y) DO(final)

#define LAYOUT_FIELD(name) Layout name;
typedef struct {
    EACH_ARRAY(LAYOUT_FIELD)
    long length, heads, head_size, heads_per_group, state_size, states;
    long packed;  // The indices are the offsets of sequences, not slots of a pool.
    long softplus;
    real low, high;
} Problem;

#define OFFSET_FIELD(name) long name;
typedef struct {
    EACH_ARRAY(OFFSET_FIELD)
} Offsets;

typedef struct {
    global uchar *data;
    long s0, s1, s2, s3;
    int type;
    bool dense;
} Array;

#define ARRAY_FIELD(name) Array name;
typedef struct {
    EACH_ARRAY(ARRAY_FIELD)
    bool softplus;
    real low, high;
} Layer;

#define BUFFER(name) global uchar *name##_data,
#define PARAMETERS EACH_ARRAY(BUFFER) Offsets offsets, Problem problem

#define BIND(name)                                                                     \
    {name##_data + offsets.name, problem.name.stride[0], problem.name.stride[1],       \
     problem.name.stride[2], problem.name.stride[3], name##_TYPE, name##_DENSE},
#define LAYER {EACH_ARRAY(BIND) problem.softplus, problem.low, problem.high}

INLINE long place(Array a, long i, long j, long k, long l) {
    return i * a.s0 + j * a.s1 + k * a.s2 + l * a.s3;
}

INLINE real load(Array a, long at) {
    if (a.type == F32) return ((global const float *)a.data)[at];
    if (a.type == BF16) return as_float((uint)((global const ushort *)a.data)[at] << 16);
    if (a.type == F16) return vload_half(0, (global const half *)a.data + at);
#ifdef cl_khr_fp64
    if (a.type == F64) return ((global const double *)a.data)[at];
#endif
    return 0;
}

INLINE ushort4 to_bfloat16(float4 value) {
    const uint4 bits = as_uint4(value);
    const uint4 nearest = (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
    return convert_ushort4(select(nearest, (uint4)0x7FC0u, isnan(value)));
}

INLINE void store(Array a, long at, real value) {
    if (a.type == F32) ((global float *)a.data)[at] = value;
    if (a.type == BF16) ((global ushort *)a.data)[at] = to_bfloat16((float)value).x;
    if (a.type == F16) vstore_half((float)value, 0, (global half *)a.data + at);
#ifdef cl_khr_fp64
    if (a.type == F64) ((global double *)a.data)[at] = value;
#endif
}

INLINE quad load_dense(Array a, long at) {
    if (a.type == F32) return to_quad(*(global const float4 *)((global const float *)a.data + at));
    if (a.type == BF16) {
        const ushort4 bits = *(global const ushort4 *)((global const ushort *)a.data + at);
        return to_quad(as_float4(convert_uint4(bits) << 16));
    }
    if (a.type == F16) return to_quad(vloada_half4(0, (global const half *)a.data + at));
#ifdef cl_khr_fp64
    if (a.type == F64) return to_quad(vload4(0, (global const double *)a.data + at));
#endif
    return 0;
}

INLINE void store_dense(Array a, long at, quad value) {
    const float4 single = convert_float4(value);
    if (a.type == F32) *(global float4 *)((global float *)a.data + at) = single;
    if (a.type == BF16) *(global ushort4 *)((global ushort *)a.data + at) = to_bfloat16(single);
    if (a.type == F16) vstorea_half4(single, 0, (global half *)a.data + at);
#ifdef cl_khr_fp64
    if (a.type == F64) vstore4(convert_double4(value), 0, (global double *)a.data + at);
#endif
}

// Elements i to i + 3 of the line that starts at `line`, with zeros from `size` on. Indices are
// clamped rather than branched around, so that a GPU can have many such loads in flight.
INLINE quad load_quad(Array a, long line, int i, int size) {
    if (a.dense) {
        const quad value = load_dense(a, line + min(i, size - 4));
        return i < size ? value : 0;
    }
    real value[4];
    for (int k = 0; k < 4; k++) {
        const real element = load(a, line + min(i + k, size - 1) * a.s3);
        value[k] = i + k < size ? element : 0;
    }
    return (quad)(value[0], value[1], value[2], value[3]);
}

INLINE void store_quad(Array a, long line, int i, int size, quad value) {
    if (a.dense) {
        if (i < size) store_dense(a, line + i, value);
        return;
    }
    for (int k = i; k < min(i + 4, size); k++, value = value.yzwx)
        store(a, line + k * a.s3, value.x);
}

INLINE long load_index(Array a, long i) {
    const long at = i * a.s0;
    switch (a.type) {
        case I8: return ((global const char *)a.data)[at];
        case U8: return a.data[at];
        case I16: return ((global const short *)a.data)[at];
        case U16: return ((global const ushort *)a.data)[at];
        case I32: return ((global const int *)a.data)[at];
        case U32: return ((global const uint *)a.data)[at];
        default: return ((global const long *)a.data)[at];
    }
}

typedef struct {
    long batch, begin, end;  // Where its tokens are.
    long row;                // Of the states. Negative if it has none.
} Sequence;

// Whatever the indices hold, the tokens and the row are in bounds.
INLINE Sequence find_sequence(Array indices, long number, bool packed, long length, long states) {
    Sequence s = {number, 0, length, number};
    if (packed) {
        s.batch = 0;
        s.begin = clamp(load_index(indices, number), 0L, length);
        s.end = clamp(load_index(indices, number + 1), s.begin, length);
    } else if (indices.type != ABSENT) {
        const long slot = load_index(indices, number);
        s.row = slot < states ? slot : -1;
    }
    return s;
}

typedef struct {
    real step, log_decay;
} Rates;

INLINE Rates rates_of(const Layer *l, long batch, long token, long head) {
    real step = load(l->dt, place(l->dt, batch, token, head, 0));
    const real given = load(l->log_decay, place(l->log_decay, batch, token, head, 0));
    const real A = load(l->A, head * l->A.s2);
    step += load(l->dt_bias, head * l->dt_bias.s2);
    if (l->softplus) step = (step > 0 ? step : 0) + log1p(exp(-fabs(step)));
    step = step < l->low ? l->low : step > l->high ? l->high : step;  // Keeps a NaN.
    const Rates rates = {step, l->log_decay.type == ABSENT ? step * A : given};
    return rates;
}

#define SILU(z) ((z) / (1 + exp(-(z))))
