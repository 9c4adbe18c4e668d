// What the planner defines before a kernel's file, and what every kernel does with it.
//
//   the operator           its structs and functions: see xscan/operators/c.py
//   Policy                 the kernel's constants
//   OPERANDS, ACCESS[n]    how many operands there are, and how each is reached
//   EACH_INPUT_OPERAND(F)  F(n, member, T, NUMBERS) for each input; likewise OUTPUT and SEED
//
// An operand's element is NUMBERS values of type T, side by side in memory. They are the members of
// `Inputs`, `Outputs` or `Seeds` from `member` on.
#pragma once
#include "fold/memory.cuh"

template <typename T, int NUMBERS>
DEVICE void scatter(T& member, const Pack<T, NUMBERS>& element) {
#pragma unroll
  for (int number = 0; number < NUMBERS; ++number) (&member)[number] = element.items[number];
}

template <int NUMBERS, typename T>
DEVICE Pack<T, NUMBERS> gather(const T& member) {
  Pack<T, NUMBERS> element;
#pragma unroll
  for (int number = 0; number < NUMBERS; ++number) element.items[number] = (&member)[number];
  return element;
}

// States in scratch memory: each member has an array of `count`.
struct States {
  u8* memory;
  i64 count;

  DEVICE State load(i64 index) const {
    State state;
#define LOAD(n, T) state.m##n = array(state, state.m##n)[index];
    EACH_MEMBER(LOAD)
#undef LOAD
    return state;
  }

  DEVICE void store(i64 index, const State& state) const {
#define STORE(n, T) array(state, state.m##n)[index] = state.m##n;
    EACH_MEMBER(STORE)
#undef STORE
  }

 private:
  template <typename T>
  DEVICE T* array(const State& state, const T& member) const {
    const int offset = reinterpret_cast<const u8*>(&member) - reinterpret_cast<const u8*>(&state);
    return reinterpret_cast<T*>(memory + offset * count);
  }
};

// A state or nothing. An operator need not have an identity to stand for nothing.
struct Prefix {
  State state;
  bool exists;

  DEVICE State then(const State& later, const Parameters& parameters) const {
    return exists ? combine(state, later, parameters) : later;
  }

  DEVICE void append(const State& later, const Parameters& parameters) {
    *this = {then(later, parameters), true};
  }

  DEVICE void prepend(const State& earlier, const Parameters& parameters) {
    *this = {exists ? combine(earlier, state, parameters) : earlier, true};
  }
};

DEVICE Outputs exclusive_output(const Prefix& earlier, const Inputs& own, const Parameters& p) {
#if HAS_EMPTY
  if (!earlier.exists) return empty(p);
#endif
#if HAS_EMIT
  return emit(earlier.state, own, p);
#else
  return finish(earlier.state, p);
#endif
}
