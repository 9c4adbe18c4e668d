// One level of Sklansky's scan of the totals, in place: in each 2 << level runs, those of the upper
// half take in the last of the lower half.
#include "serial/serial.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) prefixes(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const i64 middle = (2 * (work.number >> args.level) + 1) << args.level;
  const i64 run = middle + (work.number & ((i64(1) << args.level) - 1));
  work.set_total(run, combine(work.total(middle - 1), work.total(run), args.grid.parameters));
}
