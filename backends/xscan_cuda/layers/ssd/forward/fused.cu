// SSD in chunks, on tensor cores: see work.cuh, stage.cuh and docs/ssd-algorithm.md.
#include "layers/ssd/forward/inter_chunk.cuh"
#include "layers/ssd/forward/intra_chunk.cuh"
#include "layers/ssd/forward/producer.cuh"

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 1)
ssd_fused(const __grid_constant__ Parameters parameters) {
  const Work work(parameters);
  Stages::start([&](Stage& stage) {
    for (Chunk& chunk : stage.chunk) chunk = {};
    stage.loaded.expect(2 * WARPGROUP);  // A thread of the producer arrives twice.
    stage.full.expect(3 * WARPGROUP);
    stage.empty.expect(work.units * WARPGROUP);
  });

  const int warpgroup = warpgroup_id();
  if (warpgroup < Policy::UNITS) {
    grow_registers<Policy::STATE_REGISTERS>();
    if (warpgroup < work.units) InterChunk{work, warpgroup}.run();
  } else {
    shrink_registers<Policy::OTHER_REGISTERS>();
    if (warpgroup == Policy::UNITS) IntraChunk{work}.run();
    else Producer{work}.run();
  }
}
