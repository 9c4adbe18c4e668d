// Folds each run. The first of a line takes in the seed.
#include "serial/serial.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) totals(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  const Parameters& p = args.grid.parameters;
  Prefix total = work.number ? Prefix{} : work.first_prefix();
  work.walk([&](const Index&, const Inputs& own) { total.append(lift(own, p), p); });
  work.set_total(work.number, total.state);
}
