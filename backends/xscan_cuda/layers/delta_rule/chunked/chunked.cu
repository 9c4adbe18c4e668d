// The delta rule on tensor cores: see work.cuh, stage.cuh and docs/delta-rule-algorithm.md.
#include "layers/delta_rule/chunked/inter_chunk.cuh"
#include "layers/delta_rule/chunked/intra_chunk.cuh"
#include "layers/delta_rule/chunked/producer.cuh"

// What lies above the diagonals is written once, here.
DEVICE void clear_solutions() {
  constexpr int WORDS = (1 + NEEDS_QUERIES) * PRECISE_PARTS * TILE_BYTES / 4;
  for (Solutions solutions; solutions.phase == 0; solutions.advance())
    for (int i = 4 * threadIdx.x; i < WORDS; i += 4 * Policy::THREADS)
      vector_at<4>(reinterpret_cast<u32*>(&solutions.stage()) + i) = {};
  publish_tiles();
}

// Hopper lets warpgroups hand registers to each other.
template <int COUNT> DEVICE void take_registers() {
  constexpr int AT_FIRST = 65536 / Policy::THREADS / 8 * 8;
  if constexpr (COUNT > AT_FIRST) grow_registers<COUNT>();
  if constexpr (COUNT < AT_FIRST) shrink_registers<COUNT>();
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 1)
delta_rule_chunked(const __grid_constant__ Parameters parameters) {
  __shared__ Assignment assignment;
  const Work work{parameters, assignment};
  if (threadIdx.x == 0) {
    assignment.find(parameters);
    if (SUMMARY && assignment.first_unit == 0)
      parameters.summary(assignment.span, assignment.head).continues = work.continues();
  }
  __syncthreads();
  if (SUMMARY && !work.has_summary()) return;
  clear_solutions();
  Stages::start([&](Stage& stage) {
    for (auto& origin : stage.origin) origin = {};
    stage.loaded.expect(Copies::ARRIVALS);
    stage.full.expect(Copies::ARRIVALS);
    stage.empty.expect(work.units() * WARPGROUP);
    publish_tiles();
  });
  Solutions::start([&](Solution& solution) {
    solution.full.expect(WARPGROUP);
    solution.empty.expect(work.units() * WARPGROUP);
  });

  const int warpgroup = warpgroup_id();
  if (warpgroup < Policy::UNITS) {
    take_registers<Policy::STATE_REGISTERS>();
    if (warpgroup < work.units()) InterChunk{work, warpgroup}.run();
  } else if (warpgroup < Policy::UNITS + Policy::SOLVERS) {
    take_registers<Policy::SOLVER_REGISTERS>();
    IntraChunk{work, warpgroup - Policy::UNITS}.run();
  } else {
    take_registers<Policy::PRODUCER_REGISTERS>();
    Producer{work}.run();
  }
}
