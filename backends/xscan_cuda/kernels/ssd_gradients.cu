// The gradients of one chunk of an SSD layer, on tensor cores: see ssd_gradients.cuh.

// Hopper lets the supplier hand registers to the others.
constexpr int SUPPLIER_REGISTERS = 112, PAIRER_REGISTERS = 192, GATHERER_REGISTERS = 200;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
ssd_gradients(const __grid_constant__ Backward pass) {
  const Work work(pass);
  if (work.chunk.count == 0) return;
  if (threadIdx.x < STAGES) {
    shared().notes[threadIdx.x].ready.expect(TEAM);
    shared().notes[threadIdx.x].done.expect(2 * TEAM);
  }
  __syncthreads();

  const int team = uniform(threadIdx.x / TEAM);
  if (team == 0) {
    shrink_registers<SUPPLIER_REGISTERS>();
    if (work.number % 2) Supplier<true>{work}.run();
    else Supplier<false>{work}.run();
  } else if (team == 1) {
    grow_registers<PAIRER_REGISTERS>();
    Pairer{work}.run();
  } else {
    grow_registers<GATHERER_REGISTERS>();
    Gatherer{work}.run();
  }
}
