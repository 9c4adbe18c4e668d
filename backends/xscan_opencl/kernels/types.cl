// The types and conversions that a printed operator expects.

// Compensated arithmetic needs each product and sum rounded as it is written.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;

// Where PoCL's library was built for another processor, each of its functions is a real call, which
// no loop can be vectorised around. These few are single instructions.
#if defined(__clang__) && (defined(__FMA__) || defined(__aarch64__))
#undef fma
#undef fabs
#undef copysign
#define BY_TYPE(name, x, ...) \
  __builtin_choose_expr(sizeof(x) == 4, name##f(__VA_ARGS__), name(__VA_ARGS__))
#define fma(x, y, z) BY_TYPE(__builtin_fma, x, x, y, z)
#define fabs(x) BY_TYPE(__builtin_fabs, x, x)
#define copysign(x, y) BY_TYPE(__builtin_copysign, x, x, y)
#endif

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

// exp(x) for x <= 0 or NaN, to within 2 + abs(x) ulps.
INLINE float decay(float x) {
  const float power = x * M_LOG2E_F;
#if CPU
  // A CPU's library call is slow, and stops loops from being vectorised.
  const float shifted = power + 0x1.8p23f;  // Its low bits are the nearest integer.
  const float f = power - (shifted - 0x1.8p23f);
  const float high = 9.6181291e-3f + f * (1.3333558e-3f + f * (1.5403530e-4f + f * 1.5252734e-5f));
  const float series = 1 + f * (0.69314718f + f * (0.24022651f + f * (5.5504109e-2f + f * high)));
  return power < -126 ? 0 : series * as_float((as_uint(shifted) + 127) << 23);
#else
  return exp2(power);
#endif
}
