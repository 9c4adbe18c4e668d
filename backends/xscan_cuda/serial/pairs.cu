// One level of a reduction of the totals, in place: the first of each 2 << level runs takes in the
// first of their upper half.
#include "serial/serial.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) pairs(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const i64 run = 2 * work.number << args.level, other = run + (i64(1) << args.level);
  work.set_total(run, combine(work.total(run), work.total(other), args.grid.parameters));
}
