// Memory accesses of exactly one instruction. Left to itself, the compiler splits packs into their
// items, and turns a masked access into a branch that recomputes its address.
#pragma once

constexpr int common_divisor(int a, int b) { return b ? common_divisor(b, a % b) : a; }
constexpr int power_below(int size) { return size < 2 ? 1 : 2 * power_below(size / 2); }

template <typename T, int COUNT>
struct alignas(common_divisor(sizeof(T) * COUNT, 16)) Pack {
  T items[COUNT];

  DEVICE Pack reversed() const {
    Pack result;
#pragma unroll
    for (int item = 0; item < COUNT; ++item) result.items[item] = items[COUNT - 1 - item];
    return result;
  }
};

template <typename T>
using Words = Pack<u32, (sizeof(T) + 15) / 16 * 4>;

// Cuts or pads with zeros where the sizes differ.
template <typename To, typename From>
DEVICE To bit_cast(const From& from) {
  To to = {};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// One instruction on a `T` held in the words `w`, which runs only if `mask` is set.
#define MASKED(instruction) "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p " instruction "; }"
#define LOAD(text)                                                                      \
  asm volatile(MASKED(text) : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])             \
               : "l"(address), "r"(u32(mask)) : "memory")
#define STORE(text)                                                                     \
  asm volatile(MASKED(text) :: "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "l"(address), \
               "r"(u32(mask)) : "memory")

template <typename T>
DEVICE T load_global(const T* address, bool mask) {
  Words<T> words;
  u32* w = words.items;
  if constexpr (sizeof(T) == 1) LOAD("ld.global.u8 %0, [%4]");
  if constexpr (sizeof(T) == 2) LOAD("ld.global.u16 %0, [%4]");
  if constexpr (sizeof(T) == 4) LOAD("ld.global.u32 %0, [%4]");
  if constexpr (sizeof(T) == 8) LOAD("ld.global.v2.u32 {%0, %1}, [%4]");
  if constexpr (sizeof(T) == 16) LOAD("ld.global.v4.u32 {%0, %1, %2, %3}, [%4]");
  return bit_cast<T>(words);
}

// Marks the data as the first to leave the cache, since no kernel of ours reads it again soon.
template <typename T>
DEVICE void store_global(T* address, const T& value, bool mask) {
  const Words<T> words = bit_cast<Words<T>>(value);
  const u32* w = words.items;
  if constexpr (sizeof(T) == 1) STORE("st.global.cs.u8 [%4], %0");
  if constexpr (sizeof(T) == 2) STORE("st.global.cs.u16 [%4], %0");
  if constexpr (sizeof(T) == 4) STORE("st.global.cs.u32 [%4], %0");
  if constexpr (sizeof(T) == 8) STORE("st.global.cs.v2.u32 [%4], {%0, %1}");
  if constexpr (sizeof(T) == 16) STORE("st.global.cs.v4.u32 [%4], {%0, %1, %2, %3}");
}

#undef LOAD
#undef STORE

// Whether a `T` can go from global to shared memory without passing through registers.
template <typename T>
constexpr bool COPIES_ASYNC = __CUDA_ARCH__ >= 800 && sizeof(T) >= 4;

// What is REUSED by other blocks stays in the first cache.
template <bool REUSED, typename T>
DEVICE void copy_async(u32 shared, const T* global, bool mask) {
#define COPY(cache)                                                                               \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async." cache ".shared.global [%0], " \
               "[%1], %3; }" ::"r"(shared), "l"(global), "r"(u32(mask)), "n"(sizeof(T)) : "memory")
  if constexpr (sizeof(T) == 16 && !REUSED) COPY("cg");
  else COPY("ca");
#undef COPY
}

// Reads only the first `bytes` of 16, and nothing if those are not positive.
DEVICE void copy_some_async(u32 shared, const u8* global, int bytes) {
  asm volatile("{ .reg .pred p; setp.gt.s32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], "
               "16, %2; }" ::"r"(shared), "l"(global), "r"(min(bytes, 16)) : "memory");
}

DEVICE void await_copies() {
  if constexpr (COPIES_ASYNC<u32>) asm volatile("cp.async.wait_all;" ::: "memory");
}

DEVICE void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}
