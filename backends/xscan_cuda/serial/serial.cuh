// Scans and reductions in which each thread walks one run of a line, element by element.
//
// `combine` runs about twice an element in a scan and stands once in a kernel, and nothing needs
// shared memory, so an operator of any size will do. The kernels of one call share a module, and
// with it the parts of a function that was too long to inline.
//
// The launch bounds ask for one block, or ptxas would cut a kernel that spills to 32 registers.
#pragma once
#include "fold/direct.cuh"

struct Arguments {
  Grid grid;
  i64 lines, length, readable, steps;
  i64 totals;  // in the scratch memory
  i64 threads, level;
};

// What one thread does: it has a line, and a number among that line's threads.
struct Work {
  const Arguments& args;
  i64 line, number;
  bool exists;
  Index index = {};

  DEVICE Work(const Arguments& args) : args(args) {
    const i64 thread = i64(blockIdx.x) * THREADS + threadIdx.x;
    line = thread % args.lines, number = thread / args.lines, exists = thread < args.threads;
    args.grid.unravel<Policy::AXES, RANK>(line, index);
  }

  DEVICE State total(i64 run) const { return totals().load(run * args.lines + line); }

  DEVICE void set_total(i64 run, const State& state) const {
    totals().store(run * args.lines + line, state);
  }

  DEVICE Prefix first_prefix() const {
#if HAS_SEED
    Seeds seeds = {};
#define READ(n, member, T, NUMBERS) \
  scatter(seeds.member, Elements<n, T, NUMBERS>().load(args.grid, index).elements[0]);
    EACH_SEED_OPERAND(READ)
#undef READ
    return {seed(seeds, args.grid.parameters), true};
#else
    return {};
#endif
  }

  // Calls `visit(index, inputs)` for each element of the run that has this thread's number.
  template <typename Visit>
  DEVICE void walk(Visit visit) const {
    const i64 first = number * args.steps, end = min(first + args.steps, args.length);
#pragma unroll 1
    for (i64 position = first; position < end; ++position) {
      Inputs inputs = {};
#define READ(n, member, T, NUMBERS) scatter(inputs.member, read<n, T, NUMBERS>(position));
      EACH_INPUT_OPERAND(READ)
#undef READ
      visit(at(position), inputs);
    }
  }

 private:
  DEVICE States totals() const { return {args.grid.scratch, args.totals}; }

  DEVICE Index at(i64 position) const {
    Index result = index;
    args.grid.unravel<0, Policy::AXES>(position, result);
    return result;
  }

  template <int OPERAND, typename T, int NUMBERS>
  DEVICE Pack<T, NUMBERS> read(i64 position) const {
    constexpr int shift = ACCESS[OPERAND].shift;
    const bool inside = u64(position + shift) < u64(args.readable);
    const Index from = at(position + shift);
    return Elements<OPERAND, T, NUMBERS>().load(args.grid, from, inside).elements[0];
  }
};

// Folds each run. The first of a line takes in the seed.
extern "C" __global__ void __launch_bounds__(THREADS, 1) totals(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const Parameters& p = args.grid.parameters;
  Prefix total = work.number ? Prefix{} : work.first_prefix();
  work.walk([&](const Index&, const Inputs& own) { total.append(lift(own, p), p); });
  work.set_total(work.number, total.state);
}
