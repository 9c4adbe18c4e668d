// SSD in chunks, on tensor cores: see ssd_work.cuh, ssd_pipeline.cuh and docs/ssd-algorithm.md.

constexpr int THREADS = (2 + UNITS) * TEAM;

// Carriers need most of the registers. Hopper lets the other teams hand theirs over.
constexpr int HELPER_REGISTERS = UNITS == 1 ? 128 : 80;
constexpr int CARRIER_REGISTERS = UNITS == 1 ? 248 : 176;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
ssd_fused(const __grid_constant__ Parameters parameters) {
  const Work work(parameters);
  if (threadIdx.x < STAGES) {
    Stage& stage = Ring{int(threadIdx.x)}.stage();
    for (Chunk& chunk : stage.chunk) chunk = {};
    stage.loaded.expect(2 * TEAM);  // A thread of the mover arrives twice.
    stage.ready.expect(3 * TEAM);
    stage.done.expect(work.units * TEAM);
  }
  __syncthreads();

  const int team = uniform(threadIdx.x / TEAM);
  if (team < UNITS) {
    grow_registers<CARRIER_REGISTERS>();
    if (team < work.units) Carrier{work, team}.run();
  } else {
    shrink_registers<HELPER_REGISTERS>();
    if (team == UNITS) Mixer{work}.run();
    else Mover{work}.run();
  }
}
