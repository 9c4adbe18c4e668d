// Reads and writes elements where they lie, with no staging. ACCESS holds direct.py's `Access`.
#pragma once
#include "fold/operands.cuh"

constexpr int RANK = Policy::RANK, THREADS = Policy::THREADS;
enum Spacing { SPREAD, BROADCAST, DENSE };

// Positions and offsets are 32 bits wide if they fit, for a third of the instructions.
template <bool WIDE> struct Integers { using Signed = i64; using Unsigned = u64; };
template <> struct Integers<false> { using Signed = i32; using Unsigned = u32; };
using Int = Integers<Policy::WIDE>::Signed;
using Uint = Integers<Policy::WIDE>::Unsigned;

DEVICE u32 high_product(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }

struct Divisor {
  Uint size, reciprocal, shift;
};

// A position in each loop, fastest first.
struct Index {
  Int at[RANK];
};

// The start of every kernel's `Arguments`.
struct Grid {
  u8* buffers[OPERANDS];
  u8* scratch;
  Parameters parameters;
  i64 starts[OPERANDS];
  Int strides[Policy::LAYOUTS][RANK];
  Divisor loops[RANK];

  // Spreads a flat position over the loops from FIRST up to END.
  template <int FIRST, int END>
  DEVICE void unravel(Uint flat, Index& index) const {
#pragma unroll
    for (int loop = FIRST; loop < END; ++loop) {
      const Divisor& by = loops[loop];
      const Uint rest = loop + 1 < END ? high_product(2 * flat, by.reciprocal) >> by.shift : 0;
      index.at[loop] = flat - rest * by.size;
      flat = rest;
    }
  }

  template <int OPERAND>
  DEVICE i64 offset(const Index& index) const {
    constexpr int layout = ACCESS[OPERAND].layout;
    Int sum = 0;
#pragma unroll
    for (int loop = 0; loop < RANK; ++loop) sum += index.at[loop] * strides[layout][loop];
    return starts[OPERAND] + sum;
  }
};

// COUNT elements of an operand that follow each other in the first loop.
template <int OPERAND, typename T, int NUMBERS, int COUNT = 1>
struct Elements {
  static constexpr auto access = ACCESS[OPERAND];
  static constexpr bool dense = access.spacing == DENSE;
  // The width of a dense operand is that of a whole vector.
  static constexpr int WIDTH = common_divisor(access.width, dense ? COUNT * NUMBERS : NUMBERS);
  using Part = Pack<T, WIDTH>;

  Pack<T, NUMBERS> elements[COUNT];

  DEVICE Elements& load(const Grid& grid, const Index& index, bool mask = true) {
    constexpr int distinct = access.spacing == BROADCAST ? 1 : COUNT;
#pragma unroll
    for (int first = 0; first < distinct * NUMBERS; first += WIDTH) {
      Part part;
      if constexpr (access.is_position) part.items[0] = offset(grid, index, first);
      else part = load_global(address(grid, index, first), mask);
#pragma unroll
      for (int item = 0; item < WIDTH; ++item) number(first + item) = part.items[item];
    }
#pragma unroll
    for (int copy = distinct; copy < COUNT; ++copy) elements[copy] = elements[0];
    return *this;
  }

  DEVICE void store(const Grid& grid, const Index& index) {
#pragma unroll
    for (int first = 0; first < COUNT * NUMBERS; first += WIDTH) {
      Part part;
#pragma unroll
      for (int item = 0; item < WIDTH; ++item) part.items[item] = number(first + item);
      store_global(address(grid, index, first), part, true);
    }
  }

 private:
  DEVICE T& number(int flat) { return elements[flat / NUMBERS].items[flat % NUMBERS]; }

  static DEVICE i64 offset(const Grid& grid, const Index& index, int flat) {
    const Int stride = dense ? NUMBERS : grid.strides[access.layout][0];
    return grid.offset<OPERAND>(index) + i64(flat / NUMBERS) * stride + flat % NUMBERS;
  }

  static DEVICE Part* address(const Grid& grid, const Index& index, int flat) {
    T* buffer = reinterpret_cast<T*>(grid.buffers[OPERAND]);
    return reinterpret_cast<Part*>(buffer + offset(grid, index, flat));
  }
};

template <int COUNT>
DEVICE void write_outputs(const Grid& grid, const Index& index, const Outputs (&outputs)[COUNT]) {
#define WRITE(n, member, T, NUMBERS)                               \
  Elements<n, T, NUMBERS, COUNT> operand##n;                       \
  _Pragma("unroll") for (int at = 0; at < COUNT; ++at)             \
    operand##n.elements[at] = gather<NUMBERS>(outputs[at].member); \
  operand##n.store(grid, index);
  EACH_OUTPUT_OPERAND(WRITE)
#undef WRITE
}
