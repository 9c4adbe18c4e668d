// The functions that built-in operators call for every element.
//
// `decay` is exp(x) for x <= 0 or NaN, to within 2 + abs(x) ulps.

#include "include/common.h"

#if !CPU

INLINE float decay(float x) { return exp2(x * M_LOG2E_F); }

#else

// On a CPU a library function may be a real call, which is slow and keeps its loop from being
// vectorised. These are inlined.

#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#undef fabs
#undef copysign
#define BY_TYPE(name, x, ...) \
  __builtin_choose_expr(sizeof(x) == 4, name##f(__VA_ARGS__), name(__VA_ARGS__))
#define fabs(x) BY_TYPE(__builtin_fabs, x, x)
#define copysign(x, y) BY_TYPE(__builtin_copysign, x, x, y)
#if defined(__FMA__) || defined(__aarch64__)
#undef fma
#define fma(x, y, z) BY_TYPE(__builtin_fma, x, x, y, z)
#elif defined(cl_khr_fp64)
#undef fma
#define fma(x, y, z) BY_TYPE(unfused, x, x, y, z)

// These may round twice, but like `fma` they find the error of a product exactly.
INLINE float unfusedf(float x, float y, float z) { return (double)x * y + z; }

INLINE double upper_half(double x) { return as_double(as_long(x) + (1 << 26) & -(1L << 27)); }

INLINE double unfused(double x, double y, double z) {
  const double x1 = upper_half(x), x0 = x - x1, y1 = upper_half(y), y0 = y - y1, product = x * y;
  const double error = x1 * y1 - product + x1 * y0 + x0 * y1 + x0 * y0;
  return error != 0 && fabs(error) < INFINITY ? product + z + error : product + z;
}
#endif
#endif

INLINE float decay(float x) {
  const float power = x * M_LOG2E_F;
  const float shifted = power + 0x1.8p23f;  // Its low bits are the nearest integer.
  const float f = power - (shifted - 0x1.8p23f);
  const float high = 9.6181291e-3f + f * (1.3333558e-3f + f * (1.5403530e-4f + f * 1.5252734e-5f));
  const float series = 1 + f * (0.69314718f + f * (0.24022651f + f * (5.5504109e-2f + f * high)));
  return power < -126 ? 0 : series * as_float((as_uint(shifted) + 127) << 23);
}

// With 1 + x = 2^e (1 + f), and 1 + f within a factor of sqrt(2) of 1, the logarithm of 1 + f is
// 2 atanh(s) for s = f / (2 + f).
INLINE __attribute__((overloadable)) float inline_log1p(float x) {
  const float sum = 1 + x;
  const int e = (as_int(sum) - as_int(M_SQRT1_2_F)) >> 23;
  const float f = e ? as_float(as_int(sum) - (e << 23)) - 1 : x;
  const float lost = e ? (x - (sum - 1)) / sum : 0;
  const float s = f / (2 + f), z = s * s;
  const float tail = z * (2 / 3.f + z * (2 / 5.f + z * (2 / 7.f + z * (2 / 9.f))));
  const float result = e * M_LN2_F + (f - s * (f - tail) + lost);
  return x == 0 || !(x < INFINITY) ? x : x > -1 ? result : x == -1 ? -INFINITY : NAN;
}

#ifdef cl_khr_fp64
INLINE __attribute__((overloadable)) double inline_log1p(double x) { return log1p(x); }
#endif
#undef log1p
#define log1p inline_log1p

#endif
