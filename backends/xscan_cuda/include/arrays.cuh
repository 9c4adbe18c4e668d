// Strided arrays of any float type, for the layers' kernels. The type names are xscan's dtypes.
#pragma once
#include "include/common.cuh"

struct float16 { u16 bits; };
struct bfloat16 { u16 bits; };
typedef float float32;
typedef double float64;
typedef i8 int8;
typedef i16 int16;
typedef i32 int32;
typedef i64 int64;
typedef u8 uint8;
typedef u16 uint16;
typedef u32 uint32;
typedef u64 uint64;

// The element type of an operand that was not given. It reads as zero.
struct absent {};

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class T> constexpr bool GIVEN = !SAME<T, absent>;

template <bool FIRST, class A, class B> struct Choice { typedef B Type; };
template <class A, class B> struct Choice<true, A, B> { typedef A Type; };
template <bool FIRST, class A, class B> using If = typename Choice<FIRST, A, B>::Type;

template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return a < b ? b : a; }

// A NaN passes through.
template <class T> DEVICE T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

// Splits off the fastest part of a flat index.
DEVICE i64 take(i64& index, i64 size) {
  const i64 rest = (index | size) >> 32 ? index / size : u32(index) / u32(size);
  const i64 part = index - rest * size;
  index = rest;
  return part;
}

template <class To, class From> DEVICE To cast(From value) {
  if constexpr (SAME<To, From>) return value;
  else if constexpr (!GIVEN<From>) return To(0);
  else if constexpr (SAME<From, float16>) return cast<To>(from_float16(value.bits));
  else if constexpr (SAME<From, bfloat16>) return cast<To>(from_bfloat16(value.bits));
  else if constexpr (SAME<To, float16>) return {to_float16(float(value))};
  else if constexpr (SAME<To, bfloat16>) return {to_bfloat16(float(value))};
  else return To(value);
}

// Up to four axes. Strides count elements, and are zero along axes that the array lacks.
template <class T> struct Array {
  T* data;
  i64 stride[4];

  DEVICE T* at(i64 i, i64 j = 0, i64 k = 0, i64 l = 0) const {
    return data + (i * stride[0] + j * stride[1] + k * stride[2] + l * stride[3]);
  }

  template <class As> DEVICE As get(i64 i, i64 j = 0, i64 k = 0, i64 l = 0) const {
    if constexpr (GIVEN<T>) return cast<As>(*at(i, j, k, l));
    else return As(0);
  }
};

// Neighbouring elements that move in one instruction.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Vector {
  T item[COUNT];
};

template <int COUNT, class T> DEVICE Vector<T, COUNT>& vector_at(T* first) {
  return *reinterpret_cast<Vector<T, COUNT>*>(first);
}
