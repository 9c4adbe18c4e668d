// SSD in chunks, on tensor cores: see work.cuh, stage.cuh and docs/ssd-algorithm.md.
#include "layers/ssd/forward/inter_chunk.cuh"
#include "layers/ssd/forward/intra_chunk.cuh"
#include "layers/ssd/forward/producer.cuh"

// Warpgroup `number` takes that unit of each share. Where that is spare, it lets the stages go by.
DEVICE void take_units(const Shares& shares, int number) {
  Stages pipeline;
  shares.each([&](const Work& work) {
    if (number < work.units) return InterChunk{work, number}.run(pipeline);
    if constexpr (!SEVERAL_SHARES) return;
    work.each_chunk([&](Chunk) {
      pipeline.await_full().empty.arrive();
      pipeline.advance();
    });
  });
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 1)
ssd_fused(const __grid_constant__ Parameters parameters) {
  prefetch_maps(parameters);
  const Shares shares{parameters};
  Stages::start([&](Stage& stage) {
    stage.loaded.expect(Copies::ARRIVALS);
    stage.full.expect(Copies::ARRIVALS + WARPGROUP);
    stage.empty.expect((SEVERAL_SHARES ? Policy::UNITS : shares.first.units) * WARPGROUP);
    publish_tiles();
  });

  const int warpgroup = warpgroup_id();
  if (warpgroup < Policy::UNITS) {
    grow_registers<Policy::STATE_REGISTERS>();
    take_units(shares, warpgroup);
  } else {
    shrink_registers<Policy::OTHER_REGISTERS>();
    if (warpgroup == Policy::UNITS) IntraChunk{}.run(shares);
    else Producer{parameters}.run(shares);
  }
}
