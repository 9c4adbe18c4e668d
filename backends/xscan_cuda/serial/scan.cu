// A scan is `totals`, then `prefixes` for each level of a tree, then `rescan`.
#include "serial/serial.cuh"

// One level of Sklansky's scan of the totals, in place: in each 2 << level runs, those of the upper
// half take in the last of the lower half.
extern "C" __global__ void __launch_bounds__(THREADS, 1) prefixes(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const i64 middle = (2 * (work.number >> args.level) + 1) << args.level;
  const i64 run = middle + (work.number & ((i64(1) << args.level) - 1));
  work.set_total(run, combine(work.total(middle - 1), work.total(run), args.grid.parameters));
}

// Walks each run again from the total of those before it, and writes the outputs.
extern "C" __global__ void __launch_bounds__(THREADS, 1) rescan(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const Parameters& p = args.grid.parameters;
  Prefix prefix = work.number ? Prefix{work.total(work.number - 1), true} : work.first_prefix();
  work.walk([&](const Index& index, const Inputs& own) {
    if (Policy::EXCLUSIVE) write_outputs<1>(args.grid, index, {exclusive_output(prefix, own, p)});
    prefix.append(lift(own, p), p);
    if (!Policy::EXCLUSIVE) write_outputs<1>(args.grid, index, {finish(prefix.state, p)});
  });
}
