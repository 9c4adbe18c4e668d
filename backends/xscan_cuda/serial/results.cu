// Finishes the total of each line.
#include "serial/serial.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) results(Arguments args) {
  const Work work(args);
  if (!work.exists) return;
  write_outputs<1>(args.grid, work.index, {finish(work.total(0), args.grid.parameters)});
}
