// Walks each run again from the total of those before it, and writes the outputs.
#include "serial/serial.cuh"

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
