// The types and conversions that a printed operator expects.

// Compensated arithmetic needs each product and sum rounded as it is written.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#if CPU  // Intel's compiler gets a vectorised loop wrong if it hands on its last step's value.
#define SEQUENTIAL _Pragma("clang loop vectorize(disable)")
#else
#define SEQUENTIAL
#endif

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;

INLINE long least(long a, long b) { return a < b ? a : b; }

// Half types are stored as their bits. Both narrowings round to nearest even.

INLINE float from_float16(u16 bits) { return vload_half(0, (const private half*)&bits); }

INLINE u16 to_float16(float value) {
  u16 bits;
  vstore_half_rte(value, 0, (private half*)&bits);
  return bits;
}

INLINE float from_bfloat16(u16 bits) { return as_float((u32)bits << 16); }

INLINE u16 to_bfloat16(float value) {
  const u32 bits = as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
