// A reduction is `totals`, then `pairs` for each level of a tree, then `results`.
#include "serial/serial.cuh"

// One level of a reduction of the totals, in place: the first of each 2 << level runs takes in the
// first of their upper half.
extern "C" __global__ void __launch_bounds__(THREADS, 1) pairs(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const i64 run = 2 * work.number << args.level, other = run + (i64(1) << args.level);
  work.set_total(run, combine(work.total(run), work.total(other), args.grid.parameters));
}

// Finishes the total of each line.
extern "C" __global__ void __launch_bounds__(THREADS, 1) results(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  write_outputs<1>(args.grid, work.index, {finish(work.total(0), args.grid.parameters)});
}
