// The arrays of a layer, which have any type and strides. The host defines CPU and REAL.

#include "include/common.h"

#pragma OPENCL FP_CONTRACT ON

#define MIN(a, b) ((a) < (b) ? (a) : (b))  // The built-in can be a real call on a CPU.
#if CPU
#define STREAM _Pragma("unroll 1")
#else
#define STREAM _Pragma("unroll 8")  // So that a loop's loads are in flight together.
#endif
#define PASTE(a, b) a##b
#define VECTOR(name, width) PASTE(name, width)

typedef REAL real;
typedef VECTOR(REAL, 4) quad;
#define EACH_LANE(type, f, v) (type)(f((v).x), f((v).y), f((v).z), f((v).w))

enum { ABSENT, F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64 };

// Every array has four axes: (batch, token, head or group, element), or (row, head, p, n) for a
// state. An axis that it lacks has stride zero.
typedef struct {
  long stride[4];
  int type;
  int dense;  // The last axis is made of whole, aligned, contiguous quads.
} Layout;

typedef struct {
  global uchar* data;
  long s0, s1, s2, s3;
  int type;
  bool dense;
} Array;

INLINE long offset(Array a, long i, long j, long k, long l) {
  return i * a.s0 + j * a.s1 + k * a.s2 + l * a.s3;
}

// An absent array reads as zeros.
INLINE real load(Array a, long at) {
  if (a.type == F32) return ((global const float*)a.data)[at];
  if (a.type == BF16) return from_bfloat16(((global const ushort*)a.data)[at]);
  if (a.type == F16) return vload_half(0, (global const half*)a.data + at);
#ifdef cl_khr_fp64
  if (a.type == F64) return ((global const double*)a.data)[at];
#endif
  return 0;
}

// Rounds to odd, so that rounding on to a half type is as if it were done once.
INLINE float narrow(real value) {
  const float near = value;
  if (sizeof(real) == 4 || !(near < value || near > value)) return near;
  return as_float(as_uint(near) - (fabs(near) > fabs(value)) | 1);
}

INLINE void store(Array a, long at, real value) {
  if (a.type == F32) ((global float*)a.data)[at] = value;
  if (a.type == BF16) ((global ushort*)a.data)[at] = to_bfloat16(narrow(value));
  if (a.type == F16) vstore_half(narrow(value), 0, (global half*)a.data + at);
#ifdef cl_khr_fp64
  if (a.type == F64) ((global double*)a.data)[at] = value;
#endif
}

#define QUAD_OF(type) *(global type##4*)((global type*)a.data + at)

INLINE quad load_dense(Array a, long at) {
  if (a.type == F32) {
    const float4 value = QUAD_OF(float);
    return EACH_LANE(quad, (real), value);
  }
  if (a.type == BF16) {
    const ushort4 bits = QUAD_OF(ushort);
    return EACH_LANE(quad, from_bfloat16, bits);
  }
  if (a.type == F16) {
    const float4 value = vloada_half4(0, (global const half*)a.data + at);
    return EACH_LANE(quad, (real), value);
  }
#ifdef cl_khr_fp64
  if (a.type == F64) {
    const double4 value = vload4(0, (global const double*)a.data + at);
    return EACH_LANE(quad, (real), value);
  }
#endif
  return 0;
}

INLINE void store_dense(Array a, long at, quad value) {
  const float4 single = EACH_LANE(float4, narrow, value);
  if (a.type == F32) QUAD_OF(float) = EACH_LANE(float4, (float), value);
  if (a.type == BF16) QUAD_OF(ushort) = EACH_LANE(ushort4, to_bfloat16, single);
  if (a.type == F16) vstorea_half4(single, 0, (global half*)a.data + at);
#ifdef cl_khr_fp64
  if (a.type == F64) vstore4(EACH_LANE(double4, (double), value), 0, (global double*)a.data + at);
#endif
}

// Elements i to i + 3 of the line that starts at `line`. Those from `size` on are copies of others:
// indices are clamped rather than branched around, so that a GPU can have many loads in flight.
INLINE quad load_quad(Array a, long line, int i, int size) {
  if (a.dense) return load_dense(a, line + MIN(i, size - 4));
  real value[4];
  STREAM for (int k = 0; k < 4; k++) value[k] = load(a, line + MIN(i + k, size - 1) * a.s3);
  return (quad)(value[0], value[1], value[2], value[3]);
}

// Puts zeros in the place of such copies.
INLINE quad trim(quad v, int i, int size) {
  return (quad)(i < size ? v.x : 0, i + 1 < size ? v.y : 0, i + 2 < size ? v.z : 0,
                i + 3 < size ? v.w : 0);
}

INLINE void store_quad(Array a, long line, int i, int size, quad value) {
  if (a.dense) {
    if (i < size) store_dense(a, line + i, value);
    return;
  }
  for (int k = i; k < MIN(i + 4, size); k++, value = value.yzwx)
    store(a, line + k * a.s3, value.x);
}

INLINE long load_index(Array a, long i) {
  const long at = i * a.s0;
  switch (a.type) {
    case I8: return ((global const char*)a.data)[at];
    case U8: return a.data[at];
    case I16: return ((global const short*)a.data)[at];
    case U16: return ((global const ushort*)a.data)[at];
    case I32: return ((global const int*)a.data)[at];
    case U32: return ((global const uint*)a.data)[at];
    default: return ((global const long*)a.data)[at];
  }
}
