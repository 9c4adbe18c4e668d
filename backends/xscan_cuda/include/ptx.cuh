// One function for each PTX instruction that the tensor-core kernels use. Needs sm_80.
//
// Shared memory is named by 32-bit addresses. A u32 operand holds two halves, the first one low.
#pragma once
#include "include/arrays.cuh"

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

constexpr float LOG2_E = 1.44269504f;

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class Half> DEVICE u32 pack(float first, float second) {
  u32 pair;
  if constexpr (SAME<Half, float16>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  else
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

// Gives the largest float16 in place of an infinity. bfloat16 has the range of a float.
template <class Half> DEVICE u32 pack_saturated(float first, float second) {
  if constexpr (!SAME<Half, float16>) return pack<Half>(first, second);
  u32 pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

// a * b + c for each half of the words, rounded once.
DEVICE u32 fma_bfloat16(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// Writes 16 bytes, without a branch.
DEVICE void store_if(bool wanted, void* target, const u32* words) {
  asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0;\n"
               "@wanted st.global.v4.b32 [%1], {%2, %3, %4, %5}; }"
               :: "r"(int(wanted)), "l"(target), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                  "r"(words[3]));
}

// Copies from global to shared memory that bypass the registers.

// Reads `bytes` of 16, and fills the rest with zeros.
DEVICE void copy_async(u32 target, const void* source, int bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(target), "l"(source), "r"(bytes) : "memory");
}

// Copies 4 or 8 bytes.
template <int BYTES> DEVICE void copy_word_async(u32 target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :: "r"(target), "l"(source), "n"(BYTES) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

DEVICE void prefetch(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(source));
}

// Barriers.

// Waits for `threads` threads at hardware barrier `id`. __syncthreads() has number 0.
DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory");
}

// Lets a thread of another block, which awaits this flag, see all that this thread has written.
DEVICE void raise_flag(u32* flag) {
  asm volatile("st.release.gpu.global.u32 [%0], 1;" :: "l"(flag) : "memory");
}

DEVICE void await_flag(const u32* flag) {
  for (u32 raised = 0; !raised;)
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(raised) : "l"(flag) : "memory");
  __syncwarp();
}

// A barrier in shared memory whose phase ends after a set number of arrivals.
struct Barrier {
  u64 word;

  DEVICE void expect(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;"
                 :: "r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(shared_address(this)) : "memory");
  }

  // Arrives once this thread's `copy_async`s so far have landed.
  DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];"
                 :: "r"(shared_address(this)) : "memory");
  }

  // Waits for the end of the latest phase whose number has this parity.
  DEVICE void await(u32 parity) {
    asm volatile("{ .reg .pred over;\n"
#if __CUDA_ARCH__ >= 900
                 "again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;\n"
#else
                 "again: mbarrier.test_wait.parity.shared.b64 over, [%0], %1;\n"
#endif
                 "@!over bra again; }" :: "r"(shared_address(this)), "r"(parity) : "memory");
  }
};

// Matrices in the registers of one warp. Of an 8 x 8 matrix, a lane holds row `lane / 4`, columns
// `2 * (lane % 4)` and the next.

// Loads four 8 x 8 matrices. Lane `8 * i + r` gives the address of row `r` of matrix `i`.
template <bool TRANSPOSE> DEVICE void load_matrices(u32 (&m)[4], u32 row) {
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(row) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(row) : "memory");
}

DEVICE u32 transpose_matrix(u32 m) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(m));
  return m;
}

// d (16 x 8) += a (16 x 16) * b (16 x 8).
template <class Half> DEVICE void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(TYPE)                                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 {%0, %1, %2, %3}, " \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                  \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (SAME<Half, float16>) MMA("f16");
  else MMA("bf16");
#undef MMA
}

// Hopper's own instructions. Those of a warpgroup take four warps, the first a multiple of four.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER 1

// The inverse of `load_matrices`.
template <bool TRANSPOSE> DEVICE void store_matrices(u32 row, const u32 (&m)[4]) {
  if constexpr (TRANSPOSE)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};"
                 :: "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3]), "r"(row) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
                 :: "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3]), "r"(row) : "memory");
}

template <int COUNT> DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}

template <int COUNT> DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}

// Orders ordinary accesses to shared memory before those of `wgmma`.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// Keeps the compiler from moving a register's uses across the instructions above.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
DEVICE void pin(u32& value) { asm volatile("" : "+r"(value) :: "memory"); }

#define WGMMA_SUMS(j) "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
#define WGMMA(TYPE, OPERANDS, ...)                                                              \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %32, 0;\n"                                   \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE " {%0, %1, %2, %3, " \
               "%4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, " \
               "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " OPERANDS "; }"        \
               : WGMMA_SUMS(0), WGMMA_SUMS(1), WGMMA_SUMS(2), WGMMA_SUMS(3), WGMMA_SUMS(4),     \
                 WGMMA_SUMS(5), WGMMA_SUMS(6), WGMMA_SUMS(7)                                    \
               : "r"(int(add)), __VA_ARGS__)
#define WGMMA_OF_HALF(...)                                    \
  if constexpr (SAME<Half, float16>) WGMMA("f16", __VA_ARGS__); \
  else WGMMA("bf16", __VA_ARGS__)

// d (64 x 64) = a (64 x 16) * b (16 x 64), plus d if `add`. An operand in shared memory is given by
// its descriptor, and is transposed if its contiguous axis is not the one summed over.
template <class Half, bool TRANSPOSE_B>
DEVICE void wgmma(float (&d)[8][4], const u32 (&a)[4], u64 b, bool add) {
  WGMMA_OF_HALF("{%33, %34, %35, %36}, %37, add, 1, 1, %38",
                "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TRANSPOSE_B)));
}

template <class Half, bool TRANSPOSE_A, bool TRANSPOSE_B>
DEVICE void wgmma(float (&d)[8][4], u64 a, u64 b, bool add) {
  WGMMA_OF_HALF("%33, %34, add, 1, 1, %35, %36",
                "l"(a), "l"(b), "n"(int(TRANSPOSE_A)), "n"(int(TRANSPOSE_B)));
}

#undef WGMMA_OF_HALF
#undef WGMMA
#undef WGMMA_SUMS
#else
#define HOPPER 0

template <int COUNT> DEVICE void shrink_registers() {}
template <int COUNT> DEVICE void grow_registers() {}
#endif
